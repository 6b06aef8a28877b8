//! Links from files, logs, presets, or a bandwidth and a latency.

mod nccl;
mod record;

use std::path::Path;

use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

use super::text::read_with;
use super::{Bandwidth, Error, Micros, json};
use crate::cost::{Curve, Link, Preset};
pub(super) use record::LinkRecord;

/// Between what one node and a cloud network show for the smallest all-reduce.
const ASSUMED_LATENCY: Micros = Micros(50.0);

/// The link that `source` names: a [`Preset`], the path of a link file or an nccl-tests log, or a
/// bandwidth and a latency.
///
/// `100Gbit/s,20us` is an all-reduce that takes 20 us and then passes its buffer at that rate.
/// `100Gbit/s,20us,8ranks` is a ring of 8 ranks whose wires have that rate.
///
/// ```
/// use gradfuse::formats::read_link;
///
/// let link = read_link("8Gbit/s,20us")?;
/// assert_eq!(link.all_reduce.time_us(1_000_000).round(), 1020.0);
/// assert_eq!(read_link("h100x16-efa")?.ranks, Some(16));
/// # Ok::<(), gradfuse::formats::Error>(())
/// ```
pub fn read_link(source: &str) -> Result<Link, Error> {
    let path = Path::new(source);
    if let Some(preset) = Preset::named(source) {
        Ok(preset.link())
    } else if path.exists() {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        read_with(path, |text| parse_link(text, &name))
    } else if source.starts_with(|c: char| c.is_ascii_digit()) {
        from_rate(source)
            .map_err(|error| Error::new(format_args!("no such file, and {error}")).in_file(source))
    } else {
        let presets = Preset::ALL.iter().map(|preset| preset.name).format(", ");
        let cause = format_args!(
            "no such file, nor a rate like `100Gbit/s,20us`, nor one of the presets {presets}"
        );
        Err(Error::new(cause).in_file(source))
    }
}

/// Parses the text of a link file or an nccl-tests log. `name` serves if the text gives none.
pub fn parse_link(text: &str, name: &str) -> Result<Link, Error> {
    #[derive(Deserialize)]
    struct Versioned {
        gradfuse_link: Option<Value>,
    }
    if !json::is_object(text) {
        return nccl::parse(text)?.link(name);
    }
    if let Some(version) = json::parse::<Versioned>(text)?.gradfuse_link {
        json::check_version("link", "gradfuse_link", Some(&version))?;
    }
    json::parse::<LinkRecord>(text)?.link(name)
}

/// The text of a link file.
pub fn link_to_json(link: &Link) -> String {
    json::to_text(&LinkRecord::of(link))
}

/// Reads `BANDWIDTH[,LATENCY][,Nranks]`.
fn from_rate(source: &str) -> Result<Link, Error> {
    let mut parts = quantities(source);
    let Bandwidth(mut rate) = parts.next().unwrap_or_default().parse()?;
    let (mut latency, mut ranks) = (None, None);
    for part in parts {
        match part.strip_suffix("ranks").map(|count| count.trim().parse()) {
            Some(Ok(count @ 2..)) if ranks.is_none() => ranks = Some(count),
            None if latency.is_none() => latency = Some(part.parse()?),
            _ => {
                return Err(Error::new(format_args!(
                    "`{part}` does not fit; write a link like `100Gbit/s,20us,8ranks`"
                )));
            }
        }
    }
    if let Some(ranks) = ranks.map(f64::from) {
        rate *= ranks / (2.0 * (ranks - 1.0));
    }
    let name = if latency.is_some() {
        source.into()
    } else {
        format!("{source} with an assumed latency of {ASSUMED_LATENCY}")
    };
    let curve = Curve::linear(rate, latency.unwrap_or(ASSUMED_LATENCY).0).map_err(Error::new)?;
    Ok(Link {
        ranks,
        ..Link::new(name, curve)
    })
}

/// Splits before each number that follows a separator; a space may stand inside a quantity too.
fn quantities(source: &str) -> impl Iterator<Item = &str> {
    const SEPARATORS: [char; 4] = [',', ' ', '+', ':'];
    let starts = source.match_indices(SEPARATORS).map(|(at, _)| at + 1);
    let starts = starts.filter(|&at| source[at..].starts_with(|c: char| c.is_ascii_digit()));
    let cuts = [0].into_iter().chain(starts).chain([source.len()]);
    cuts.tuple_windows()
        .map(|(from, to)| source[from..to].trim_matches(SEPARATORS))
}
