//! The one error of every reader and writer.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;

use super::{printable, shorten};
use crate::ir::VerifyError;

/// Messages quote the input, which may be of any length.
const MAX_MESSAGE_CHARS: usize = 600;

/// Why a file or a setting could not be read or written: the file, the place in it, and the cause.
#[derive(Debug)]
pub struct Error {
    file: Option<String>,
    message: String,
    io: Option<io::Error>,
}

impl Error {
    pub(crate) fn new(cause: impl Display) -> Self {
        let message = shorten(&cause.to_string(), MAX_MESSAGE_CHARS);
        Self {
            file: None,
            message,
            io: None,
        }
    }

    pub(super) fn at_line(line: usize, cause: impl Display) -> Self {
        Self::new(format_args!("line {line}: {cause}"))
    }

    pub(super) fn at_node(name: &str, cause: impl Display) -> Self {
        Self::new(format_args!(
            "node `{}`: {cause}",
            shorten(name, MAX_MESSAGE_CHARS / 3)
        ))
    }

    /// Names the file that the fault is in, unless one is named already.
    pub fn in_file(mut self, path: impl AsRef<Path>) -> Self {
        self.file
            .get_or_insert_with(|| printable(&path.as_ref().to_string_lossy()));
        self
    }

    /// The system's error, if that is the cause.
    pub fn io_error(&self) -> Option<&io::Error> {
        self.io.as_ref()
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.file {
            Some(file) => write!(f, "{file}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let described = Self::new(&error);
        Self {
            io: Some(error),
            ..described
        }
    }
}

impl From<VerifyError> for Error {
    fn from(error: VerifyError) -> Self {
        Self::new(error)
    }
}
