"""Plans the collectives of every function that JAX compiles, in place of XLA's combiner.

    import gradfuse.jax

    gradfuse.jax.enable(link="h100x16-efa")

    with gradfuse.jax.enable(strategy="fewest") as fusion:
        state = train_step(state, batch)
    print(fusion.compiled[-1].computations[0].plan)

JAX's compile options get a mark of the settings. It keeps executables apart in the persistent
cache, and tells the pass inside XLA which settings a module is compiled with.
"""

import functools
import re
import threading
import warnings
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple, Self, Unpack

import jax

from ._errors import Error
from ._native import HloPass
from ._options import Options
from ._records import Computation

__all__ = ["Compiled", "Fusion", "disable", "enable"]

#: The first release that works and the first that is not known to: private names are used.
_RELEASES = (0, 12, 2), (0, 13, 0)
#: Nothing overlaps there, and XLA's combiner knows no memory limit either.
_CPU_DEFAULTS: Options = {"strategy": "fewest", "memory_limit": "unlimited"}
_DISABLED_PASSES = "xla_disable_hlo_passes"
_MARK = re.compile(rb"gradfuse-[0-9a-f]{16}")
_COLLECTIVE = re.compile(rb"all-reduce|all-gather|reduce-scatter")
#: The shardings of the output and the parameters, as fields of HloModuleProto. Text has neither.
_SHARDING_FIELDS = 12, 14


class Compiled(NamedTuple):
    """What gradfuse did to one module."""

    name: str
    computations: tuple[Computation, ...]
    notes: tuple[str, ...]


class Fusion:
    """The settings of one call to `enable`. As a context manager, it undoes that call on exit."""

    compiled: deque[Compiled]
    """The last 64 modules with collectives that were compiled. A cache hit adds none."""

    def __init__(self, options: Options) -> None:
        given: Any = {name: value for name, value in options.items() if value is not None}
        self._cpu_pass = HloPass(**{**_CPU_DEFAULTS, **given})
        self._other_pass = HloPass(**given)
        self._previous = _current
        self.compiled = deque(maxlen=64)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _switch_to(self._previous)


_current: Fusion | None = None
#: By mark: the pass, and the settings that last asked for it.
_passes: dict[bytes, tuple[HloPass, Fusion]] = {}
_lock = threading.Lock()


def enable(**options: Unpack[Options]) -> Fusion:
    """Turns gradfuse on for the whole process, and XLA's combiner off.

    The options are those of `gradfuse.fuse`; give every process of a job the same. On CPU the
    default is `strategy="fewest"` with no memory limit. Functions that were compiled without
    gradfuse, or with other options, are compiled again when they are next called.
    """
    release = tuple(map(int, re.findall(r"\d+", jax.__version__)[:3]))
    if not _RELEASES[0] <= release < _RELEASES[1]:
        least, beyond = (".".join(map(str, bound)) for bound in _RELEASES)
        raise Error(
            f"gradfuse.jax does not support jax {jax.__version__}; "
            f"install 'jax>={least},<{beyond}', which needs Python 3.12 or newer"
        )
    fusion = Fusion(options)
    _switch_to(fusion)
    return fusion


def disable() -> None:
    """Turns gradfuse off, and XLA's combiner back on."""
    if _current is not None:
        _switch_to(None)


def _switch_to(fusion: Fusion | None) -> None:
    global _current
    with _lock:
        _current = fusion
        key = fusion and (fusion._cpu_pass.fingerprint, fusion._other_pass.fingerprint)
        _install().set_global(key)


@functools.cache
def _install() -> Any:
    """Wraps JAX's way into XLA, for good. Gives a value that is part of every `jit` cache key."""
    from jax._src import compiler

    compile_module = compiler.compile_or_get_cached

    @functools.wraps(compile_module)
    def compile_marked(backend: Any, module: Any, options: Any, *rest: Any, **named: Any) -> Any:
        if fusion := _current:
            _mark(options, fusion, backend)
        return compile_module(backend, module, options, *rest, **named)

    compiler.compile_or_get_cached = compile_marked  # type: ignore[assignment]
    return jax.make_user_context(None)  # type: ignore[no-untyped-call]


def _mark(options: Any, fusion: Fusion, backend: Any) -> None:
    """Switches the combiner off, and lists the mark as one more disabled pass."""
    hlo_pass = fusion._cpu_pass if backend.platform == "cpu" else fusion._other_pass
    mark = f"gradfuse-{hlo_pass.fingerprint}"
    with _lock:
        _passes[mark.encode()] = hlo_pass, fusion
        _register(backend)

    overrides = dict(options.env_option_overrides)
    from_flags = options.executable_build_options.debug_options.xla_disable_hlo_passes
    disabled = [overrides.get(_DISABLED_PASSES, from_flags), mark]
    if backend.platform == "cpu":
        disabled.append("cpu-all-reduce-combiner")
    elif backend.platform == "gpu":
        for kind in ("all_reduce", "all_gather", "reduce_scatter"):
            overrides[f"xla_gpu_{kind}_combine_threshold_bytes"] = 0
    overrides[_DISABLED_PASSES] = ",".join(filter(None, disabled))
    options.env_option_overrides = list(overrides.items())


@functools.cache
def _register(backend: Any) -> None:
    """Waits for the first compile, as it starts the backends: `jax.distributed` must come first."""
    from jax.extend import backend as backends
    from jax.extend import xla

    platforms = [name for name, known in backends.backends().items() if known is backend]
    xla.clear_hlo_module_transformation("gradfuse", platforms=platforms)
    xla.register_hlo_module_transformation2(_transform, name="gradfuse", platforms=platforms)


def _transform(proto: bytes, config: bytes) -> bytes | None:
    """The pass inside XLA: it takes a serialised module and its settings, and None is no change."""
    from jax._src.lib import hlo  # type: ignore[attr-defined]

    mark = _MARK.search(config)
    if not config and _current is not None:
        raise Error("this backend's plugin is too old for gradfuse.jax; upgrade it with jax")
    if mark is None or not _COLLECTIVE.search(proto):
        return None
    hlo_pass, fusion = _passes[mark.group()]

    module = hlo.HloModule.from_serialized_hlo_module_proto(proto)
    printing = hlo.HloPrintOptions()
    # Otherwise they print as `{...}`, which parses without error into other values.
    printing.print_large_constants = True
    text = module.to_string(printing)
    fused = hlo_pass.run(text)
    fusion.compiled.append(Compiled(module.name, fused.computations, fused.notes))
    if not fused.computations and fused.notes:
        warnings.warn(f"gradfuse planned nothing in {module.name}: {fused.notes[0]}", stacklevel=1)
    if fused.text == text:
        return None
    shardings = (field for number, field in _fields(proto) if number in _SHARDING_FIELDS)
    rewritten: bytes = hlo.hlo_module_from_text(fused.text).as_serialized_hlo_module_proto()
    return b"".join([rewritten, *shardings])


def _fields(message: bytes) -> Iterator[tuple[int, memoryview]]:
    """The number and the encoding of each field of a protocol buffer."""
    at = 0

    def varint() -> int:
        nonlocal at
        value = shift = 0
        while True:
            byte = message[at]
            value, shift, at = value | (byte & 0x7F) << shift, shift + 7, at + 1
            if byte < 0x80:
                return value

    while at < len(message):
        start = at
        number, wire_type = divmod(varint(), 8)
        if wire_type == 0:
            varint()
        else:
            length = varint() if wire_type == 2 else {1: 8, 5: 4}[wire_type]
            at += length
        yield number, memoryview(message)[start:at]
