"""The exceptions that the Rust library raises."""


class Error(ValueError):
    """A graph, a file or a setting that gradfuse cannot use. The message gives place and cause."""

    __module__ = "gradfuse"

    def __str__(self) -> str:
        return str(self.args[0]) if self.args else ""


class FileError(Error, OSError):
    """The system could not read or write a file. `errno` has its code, if it gave one."""

    __module__ = "gradfuse"

    def __init__(self, message: str, errno: int | None = None) -> None:
        super().__init__(message, errno)
        self.errno = errno


class CheckError(Error):
    """A rewritten graph does not compute what its original does."""

    __module__ = "gradfuse"


class MemoryLimitError(Error):
    """No plan was found within `limit_bytes`; one with `least_peak_bytes` was."""

    __module__ = "gradfuse"

    def __init__(self, message: str, limit_bytes: int, least_peak_bytes: int) -> None:
        super().__init__(message, limit_bytes, least_peak_bytes)
        self.limit_bytes = limit_bytes
        self.least_peak_bytes = least_peak_bytes
