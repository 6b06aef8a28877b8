//! Modules that were printed into a log.

use std::borrow::Cow;

use regex_lite::Regex;

use super::syntax::Cursor;
use super::{Error, SyntaxError};

const KEYWORD: &str = "HloModule ";
const MAX_PREFIX_BYTES: usize = 256;

/// The module in `text`, without what a log has put around it: other lines before and after, and a
/// prefix on each line, whose numbers may vary. Line numbers stay as they are, and so does any text
/// that begins as a module does.
///
/// ```
/// let log = "starting\n[0] HloModule m\n[0] ENTRY e {\n[0]   x = f32[] parameter(0)\n[0] }\ndone\n";
/// let module = "\nHloModule m\nENTRY e {\n  x = f32[] parameter(0)\n}\n";
/// assert_eq!(gradfuse::hlo::from_log(log)?, module);
/// # Ok::<(), gradfuse::hlo::Error>(())
/// ```
pub fn from_log(text: &str) -> Result<Cow<'_, str>, Error> {
    let is_bare = Cursor::new(text.trim_start_matches('\u{feff}')).eat_word(KEYWORD.trim_end());
    let Some(start) = (!is_bare).then(|| text.find(KEYWORD)).flatten() else {
        return Ok(text.into());
    };
    let line_start = text[..start].rfind('\n').map_or(0, |newline| newline + 1);
    if let Some(second) = text[start + 1..].find(KEYWORD) {
        let message = "a second module begins here; keep one module, from one rank";
        return Err(SyntaxError::new(text, start + 1 + second, message).into());
    }
    let Some(prefix) = prefix_like(&text[line_start..start]) else {
        return Ok(text.into());
    };

    let mut module = "\n".repeat(text[..line_start].matches('\n').count());
    let mut in_entry = false;
    for line in text[line_start..].split_inclusive('\n') {
        let line = &line[prefix.find(line).map_or(0, |found| found.end())..];
        module.push_str(line);
        // XLA prints the entry last.
        in_entry |= line.trim_start().starts_with("ENTRY ");
        if in_entry && line.trim() == "}" {
            break;
        }
    }
    Ok(module.into())
}

/// Matches `prefix` with any numbers in it, however they are padded.
fn prefix_like(prefix: &str) -> Option<Regex> {
    let numbers = Regex::new(r" *\d+").expect("a valid pattern");
    let fixed: Vec<_> = numbers
        .split(prefix.trim_end())
        .map(regex_lite::escape)
        .collect();
    let pattern = format!(
        "^{}{}",
        fixed.join(r" *\d+"),
        if prefix.ends_with(' ') { " ?" } else { "" }
    );
    (prefix.len() <= MAX_PREFIX_BYTES).then(|| Regex::new(&pattern).ok())?
}
