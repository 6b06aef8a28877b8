//! Files that appear whole or not at all.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use flate2::Compression;
use flate2::write::GzEncoder;

use super::Error;

/// Writes `contents` to `path`, gzipped if the name ends in `.gz`. If that fails, whatever was at
/// `path` is still there.
pub fn write_file(path: impl AsRef<Path>, contents: &[u8]) -> Result<(), Error> {
    Draft::write(path.as_ref(), |out| out.write_all(contents))?.commit()
}

/// A file that is written but not yet in its place. Dropping it leaves no trace.
pub(crate) struct Draft {
    path: PathBuf,
    /// None for a device or a named pipe, which has got its bytes already.
    file: Option<AtomicWriteFile>,
}

impl Draft {
    pub fn write(
        path: &Path,
        contents: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<Self, Error> {
        let fill = |file: &mut File| {
            if !path
                .extension()
                .is_some_and(|extension| extension.eq_ignore_ascii_case("gz"))
            {
                return contents(file);
            }
            let mut zipped = GzEncoder::new(file, Compression::new(3));
            contents(&mut zipped)?;
            zipped.try_finish()
        };
        let draft = || {
            // Renaming over `/dev/null` or a symbolic link would replace the thing itself.
            if path.metadata().is_ok_and(|found| !found.is_file()) {
                return fill(&mut File::options().write(true).open(path)?).map(|()| None);
            }
            let mut file = AtomicWriteFile::open(path.canonicalize().as_deref().unwrap_or(path))?;
            fill(file.as_file_mut()).map(|()| Some(file))
        };
        let file = draft().map_err(|error| Error::from(error).in_file(path))?;
        Ok(Self {
            path: path.into(),
            file,
        })
    }

    pub fn commit(self) -> Result<(), Error> {
        self.file
            .map_or(Ok(()), AtomicWriteFile::commit)
            .map_err(|error| Error::from(error).in_file(self.path))
    }
}
