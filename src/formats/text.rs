//! From bytes to text, once for every format.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::Encoding;
use flate2::bufread::MultiGzDecoder;

use super::{Error, Size};

/// The most bytes that one input may hold, unzipped. A graph of 400,000 nodes takes 65 MB.
pub const MAX_INPUT_BYTES: u64 = 1 << 30;
/// Graphs and HLO unzip to 10 or 20 times their size, and bombs to 1,000 times.
const MAX_GZIP_RATIO: u64 = 200;
/// This much may unzip at any ratio: a module can hold a long constant of zeros.
const GZIP_ALLOWANCE: u64 = 16 << 20;
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

/// Reads a file as text, as [`decode`] does.
pub fn read_text(path: impl AsRef<Path>) -> Result<String, Error> {
    let read = || {
        let file = File::open(&path)?;
        let length = file.metadata()?.len();
        read_stream(file, length)
    };
    read().map_err(|error| error.in_file(&path))
}

/// Reads a file's text and parses it; a fault in either names the file.
pub(super) fn read_with<T>(
    path: &Path,
    parse: impl FnOnce(&str) -> Result<T, Error>,
) -> Result<T, Error> {
    parse(&read_text(path)?).map_err(|error| error.in_file(path))
}

/// Reads to the end of `source`, which is known to hold `at_least` bytes.
pub(crate) fn read_stream(source: impl Read, at_least: u64) -> Result<String, Error> {
    within_limit(at_least)?;
    let mut bytes = Vec::with_capacity(at_least as usize);
    source.take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes)?;
    decode(bytes)
}

/// Turns bytes into text. They may be gzipped, and UTF-8 or, behind a byte-order mark, UTF-16.
///
/// ```
/// assert_eq!(gradfuse::formats::decode(b"\xff\xfeo\0k\0".to_vec())?, "ok");
/// # Ok::<(), gradfuse::formats::Error>(())
/// ```
pub fn decode(bytes: Vec<u8>) -> Result<String, Error> {
    within_limit(bytes.len() as u64)?;
    let bytes = if bytes.starts_with(GZIP_MAGIC) {
        unzip(&bytes)?
    } else {
        bytes
    };
    if let Some((encoding, mark)) = Encoding::for_bom(&bytes) {
        let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
        let invalid = || {
            Error::new(format_args!(
                "not valid {}, though its byte-order mark says so",
                encoding.name()
            ))
        };
        return text.map(String::from).ok_or_else(invalid);
    }
    if bytes.iter().take(4).any(|&byte| byte == 0) {
        return Err(Error::new(
            "not text, or UTF-16 without a byte-order mark; save it as UTF-8",
        ));
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        Error::at_line(
            memchr::memchr_iter(b'\n', valid).count() + 1,
            "not UTF-8 text; save the file as UTF-8",
        )
    })
}

fn unzip(zipped: &[u8]) -> Result<Vec<u8>, Error> {
    let mut decoder = MultiGzDecoder::new(zipped);
    let mut bytes = Vec::new();
    let damaged = |error| Error::new(format_args!("the gzip data is damaged or cut off: {error}"));
    while decoder
        .by_ref()
        .take(1 << 20)
        .read_to_end(&mut bytes)
        .map_err(damaged)?
        > 0
    {
        within_limit(bytes.len() as u64)?;
        let consumed = (zipped.len() - decoder.get_ref().len()) as u64;
        if bytes.len() as u64 > GZIP_ALLOWANCE + MAX_GZIP_RATIO * consumed {
            return Err(Error::new(format_args!(
                "it unzips to over {MAX_GZIP_RATIO} times its size, like a gzip bomb; if you trust it, unzip it first"
            )));
        }
    }
    Ok(bytes)
}

fn within_limit(bytes: u64) -> Result<(), Error> {
    if bytes > MAX_INPUT_BYTES {
        return Err(Error::new(format_args!(
            "larger than the limit of {} on an input",
            Size(MAX_INPUT_BYTES)
        )));
    }
    Ok(())
}
