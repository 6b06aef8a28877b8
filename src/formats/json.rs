//! What the JSON files share: a version, and errors that give the place.

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Error;

/// The version of graph, link and plan files that this release writes.
pub(super) const VERSION: u32 = 1;
const SIGHT_BYTES: usize = 20;

/// Parses `text`; an error gives the line, the column and the field.
pub(super) fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, Error> {
    // Tracking the path costs time, so only a file known to be faulty pays for it.
    serde_json::from_str(text).map_err(|error| match faulty_field::<T>(text) {
        Some(field) if error.is_data() => {
            located(&error, format_args!("`{field}`: {}", cause(&error)))
        }
        _ => located(&error, cause(&error) + &sight(text, &error)),
    })
}

/// What stands at a syntax error, such as the `NaN` that Python writes: a line may be megabytes.
fn sight(text: &str, error: &serde_json::Error) -> String {
    let line = text.lines().nth(error.line().saturating_sub(1));
    let around = line.filter(|_| error.is_syntax()).map(|line| {
        let from = line.floor_char_boundary(error.column().saturating_sub(SIGHT_BYTES));
        line[from..line.ceil_char_boundary(error.column() + SIGHT_BYTES)].trim()
    });
    around.map_or_else(String::new, |around| format!(", near `{around}`"))
}

/// A file's text, on one line.
pub(super) fn to_text(record: &impl Serialize) -> String {
    serde_json::to_string(record).expect("records have only text for keys") + "\n"
}

/// The path to the field at which `text` stops being a `T`, such as `points[3]`.
pub(super) fn faulty_field<'a, T: Deserialize<'a>>(text: &'a str) -> Option<String> {
    let error =
        serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text))
            .err()?;
    error.path().iter().next().map(|_| error.path().to_string())
}

pub(super) fn located(error: &serde_json::Error, cause: impl Display) -> Error {
    Error::new(format_args!(
        "line {}, column {}: {cause}",
        error.line(),
        error.column()
    ))
}

/// The error's message without its place.
pub(super) fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    match message
        .rsplit_once(" at line ")
        .map_or(&*message, |(cause, _)| cause)
    {
        cause if error.is_eof() => format!("the JSON is cut off ({cause})"),
        "recursion limit exceeded" => "the JSON is nested more than 127 levels deep".into(),
        cause if error.is_syntax() => format!("not valid JSON: {cause}"),
        cause => cause.into(),
    }
}

/// Checks the version that a `kind` of file gives in `field`.
pub(super) fn check_version(kind: &str, field: &str, found: Option<&Value>) -> Result<(), Error> {
    match found {
        Some(version) if *version == f64::from(VERSION) => Ok(()),
        Some(version) => Err(Error::new(format_args!(
            "unknown version {version} in `{field}`; this release reads {kind} files of version {VERSION}"
        ))),
        None => Err(Error::new(format_args!(
            "not a {kind} file: it lacks the field `\"{field}\": {VERSION}`"
        ))),
    }
}

/// Whether `text` starts like a JSON object.
pub(crate) fn is_object(text: &str) -> bool {
    text.trim_start().starts_with('{')
}

/// Refuses text that cannot be a `kind` of file, before serde describes it in its own terms.
pub(super) fn require_object(kind: &str, text: &str) -> Result<(), Error> {
    match text.trim_start() {
        "" => Err(Error::new(format_args!("not a {kind} file: it is empty"))),
        text if is_object(text) => Ok(()),
        _ => Err(Error::new(format_args!(
            "not a {kind} file: it does not start with `{{`"
        ))),
    }
}
