//! The command's outputs: files that appear together or not at all, and stdout.

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf, absolute};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::input::is_pipe;
use crate::formats::output::Draft;

type Contents<'a> = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()> + 'a>;

/// What a command will write, once nothing else can fail.
#[derive(Default)]
pub struct Outputs<'a> {
    drafts: Vec<Draft>,
    piped: Option<Contents<'a>>,
}

impl<'a> Outputs<'a> {
    /// Prepares `path`, if there is one.
    pub fn add(
        &mut self,
        path: Option<&Path>,
        contents: impl FnOnce(&mut dyn Write) -> io::Result<()> + 'a,
    ) -> Result<()> {
        match path {
            Some(path) if is_stdout(path) => self.piped = Some(Box::new(contents)),
            Some(path) => self.drafts.push(Draft::write(path, contents)?),
            None => {}
        }
        Ok(())
    }

    pub fn add_text(
        &mut self,
        path: Option<&Path>,
        text: impl FnOnce() -> String + 'a,
    ) -> Result<()> {
        self.add(path, |out| out.write_all(text().as_bytes()))
    }

    /// Prints `summary`, to stderr if stdout carries an output, and puts the files in their places.
    pub fn commit(self, summary: &str) -> Result<()> {
        if let Some(contents) = self.piped {
            to_stdout(contents)?;
            io::stderr().write_all(summary.as_bytes()).ok();
        } else {
            print(summary)?;
        }
        Ok(self.drafts.into_iter().try_for_each(Draft::commit)?)
    }
}

/// Refuses outputs that would replace each other, or one of `inputs`.
pub fn require_apart<'p>(
    inputs: impl IntoIterator<Item = &'p Path>,
    outputs: impl Iterator<Item = &'p Path>,
) -> Result<()> {
    let place = |path: &Path| match is_stdout(path) {
        true => Ok("-".into()),
        false => path.canonicalize().or_else(|_| absolute(path)),
    };
    let files = inputs.into_iter().filter(|path| !is_pipe(path));
    let inputs: Vec<PathBuf> = files.flat_map(place).collect();
    let mut taken = Vec::new();
    for path in outputs.filter(|&path| path != "/dev/null") {
        let (name, place) = (path.display(), place(path)?);
        ensure!(
            !inputs.contains(&place),
            "`{name}` is an input, and would be lost"
        );
        ensure!(!taken.contains(&place), "`{name}` is given for two outputs");
        taken.push(place);
    }
    Ok(())
}

fn is_stdout(path: &Path) -> bool {
    is_pipe(path) || path == "/dev/stdout"
}

pub fn print(text: impl Display) -> Result<()> {
    to_stdout(|out| write!(out, "{text}"))
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(json(value)?)
}

pub fn json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}

/// A reader that has seen enough, as `head` has, is no failure.
fn to_stdout(contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match contents(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("stdout"),
    }
}
