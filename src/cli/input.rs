//! The command's inputs: files or stdin, graph files or HLO.

use std::borrow::Cow;
use std::fmt::Display;
use std::io;
use std::path::Path;

use anyhow::{Error, Result, anyhow, ensure};

use crate::Options;
use crate::cost::{Device, Link};
use crate::formats::text::read_stream;
use crate::formats::{self, LinkSource, OptionSettings, json};
use crate::hlo::{self, Computation, Module};

/// The text of one input, and its name in messages.
pub struct Input {
    pub name: String,
    pub text: String,
    /// HLO has no fixed first word, so it is whatever is not JSON.
    pub is_hlo: bool,
}

impl Input {
    pub fn read(path: &Path) -> Result<Self> {
        let (name, text) = match is_pipe(path) {
            true => (
                "stdin".into(),
                read_stream(io::stdin().lock(), 0).map_err(|error| error.in_file("stdin"))?,
            ),
            false => (path.display().to_string(), formats::read_text(path)?),
        };
        ensure!(!text.trim_start().is_empty(), "{name}: it is empty");
        let mut input = Self {
            is_hlo: !json::is_object(&text),
            name,
            text,
        };
        if input.is_hlo
            && let Cow::Owned(module) =
                hlo::from_log(&input.text).map_err(|error| input.fault(error))?
        {
            input.text = module;
        }
        Ok(input)
    }

    pub fn parse<T>(&self, parser: impl FnOnce(&str) -> Result<T, formats::Error>) -> Result<T> {
        parser(&self.text).map_err(|error| self.fault(error))
    }

    pub fn module(&self) -> Result<Module<'_>> {
        Module::parse(&self.text).map_err(|error| match self.text.contains("HloModule") {
            true => self.fault(error),
            false => self.fault(format_args!(
                "neither a graph file, which starts with `{{`, nor HLO: {error}"
            )),
        })
    }

    /// The graph of a graph file, or each computation of an HLO module that has collectives.
    pub fn computations(&self, device: &Device) -> Result<Vec<Computation>> {
        if self.is_hlo {
            return self
                .module()?
                .computations(device)
                .map_err(|error| self.fault(error));
        }
        let graph = self.parse(formats::parse_graph)?;
        Ok(vec![Computation {
            name: graph.name().into(),
            runs: 1,
            graph,
        }])
    }

    pub fn fault(&self, cause: impl Display) -> Error {
        anyhow!("{}: {cause}", self.name)
    }
}

pub fn is_pipe(path: &Path) -> bool {
    path == "-"
}

/// The options, with a link given as `-` read from stdin.
pub fn options(settings: &OptionSettings) -> Result<Options> {
    let mut settings = settings.clone();
    for source in settings
        .link
        .iter_mut()
        .chain(settings.group_links.iter_mut().map(|(_, source)| source))
    {
        *source = link(source)?.into();
    }
    Ok(settings.build()?)
}

pub fn link(source: &LinkSource) -> Result<Link> {
    match source {
        LinkSource::Named(name) if is_pipe(name.as_ref()) => {
            Input::read(name.as_ref())?.parse(|text| formats::parse_link(text, "stdin"))
        }
        source => Ok(source.link()?),
    }
}
