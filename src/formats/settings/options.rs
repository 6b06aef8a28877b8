//! Costs and limits as people write them.

use indexmap::IndexMap;
use itertools::Itertools;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::Options;
use crate::cost::{CostModel, Device, Link};
use crate::formats::{Bandwidth, Error, Micros, Size, parse_link, read_link};

/// [`Options`] with units and names. What is absent keeps its default.
///
/// ```
/// use gradfuse::formats::OptionSettings;
///
/// let settings: OptionSettings = serde_json::from_str(r#"{"link": "a100x8-tcp", "memory_limit": "8GiB"}"#)?;
/// assert_eq!(settings.build()?.memory_limit, Some(8 << 30));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[cfg_attr(feature = "cli", derive(clap::Args), command(about = None, long_about = None))]
pub struct OptionSettings {
    /// A link file, an nccl-tests log, a preset (see `gradfuse link`), or a bandwidth and a
    /// latency such as `100Gbit/s,20us`.
    #[cfg_attr(feature = "cli", arg(long, short, help_heading = "Costs"))]
    pub link: Option<LinkSource>,
    /// The link of one group of ranks; repeat it for several.
    #[serde(deserialize_with = "entries")]
    #[cfg_attr(feature = "cli", arg(long = "group-link", value_name = "GROUP=LINK", value_parser = group_link, help_heading = "Costs"))]
    pub group_links: Vec<(String, LinkSource)>,
    /// How fast a bucket is copied into its buffer and out again, such as `1.5TB/s`; free if absent.
    #[cfg_attr(
        feature = "cli",
        arg(long, value_name = "RATE", help_heading = "Costs")
    )]
    pub packing_bandwidth: Option<Bandwidth>,
    /// The compute time that starting one collective takes, such as `10us`.
    #[cfg_attr(
        feature = "cli",
        arg(long, value_name = "TIME", help_heading = "Costs")
    )]
    pub launch_overhead: Option<Micros>,
    /// The share of a transfer's time, 0 to 1, that it takes from compute too, as on CPU ranks.
    #[cfg_attr(
        feature = "cli",
        arg(long, value_name = "SHARE", help_heading = "Costs")
    )]
    pub contention: Option<f64>,
    /// The device for estimating op times where the input has none.
    #[cfg_attr(feature = "cli", arg(long, ignore_case = true, value_parser = device_names(), help_heading = "Costs"))]
    pub device: Option<String>,
    /// The most memory alive at once: bytes, `8GiB` or `unlimited`; 1.05 times the input's peak if absent.
    #[cfg_attr(
        feature = "cli",
        arg(long, value_name = "SIZE", help_heading = "Limits")
    )]
    pub memory_limit: Option<Size>,
    /// The largest bucket; a larger tensor travels alone.
    #[cfg_attr(
        feature = "cli",
        arg(long, value_name = "SIZE", help_heading = "Limits")
    )]
    pub max_bucket_bytes: Option<Size>,
    /// The most members of a bucket.
    #[cfg_attr(
        feature = "cli",
        arg(long, value_name = "COUNT", help_heading = "Limits")
    )]
    pub max_operands: Option<usize>,
    /// Members start at multiples of this in their bucket's buffer; 16 bytes if absent.
    #[cfg_attr(
        feature = "cli",
        arg(long, value_name = "SIZE", help_heading = "Limits")
    )]
    pub alignment: Option<Size>,
    /// Move only collectives, for hosts that cannot follow a new order of the compute ops.
    #[cfg_attr(feature = "cli", arg(long, help_heading = "Limits"))]
    pub keep_compute_order: bool,
    /// Send a gather again, rather than keep the result of an identical earlier one.
    #[cfg_attr(feature = "cli", arg(long, help_heading = "Limits"))]
    pub keep_repeats: bool,
}

impl OptionSettings {
    /// Reads the links and looks up the names.
    pub fn build(&self) -> Result<Options, Error> {
        let bytes = |size: Option<Size>| size.map(|Size(bytes)| bytes);
        let group_links = self
            .group_links
            .iter()
            .map(|(group, source)| source.link().map(|link| (group.into(), link)));
        let costs = CostModel {
            link: self
                .link
                .as_ref()
                .map(LinkSource::link)
                .transpose()?
                .unwrap_or_default(),
            group_links: group_links.try_collect()?,
            packing_bytes_per_second: self.packing_bandwidth.map(|Bandwidth(rate)| rate),
            launch_us: self.launch_overhead.map_or(0.0, |Micros(time)| time),
            contention: self.contention.unwrap_or(0.0),
            device: self
                .device
                .as_deref()
                .map(device)
                .transpose()?
                .unwrap_or_default(),
        };
        Ok(Options {
            costs,
            memory_limit: bytes(self.memory_limit),
            max_bucket_bytes: bytes(self.max_bucket_bytes),
            max_operands: self.max_operands,
            alignment: bytes(self.alignment).unwrap_or_else(|| Options::default().alignment),
            keep_compute_order: self.keep_compute_order,
            keep_repeats: self.keep_repeats,
        })
    }
}

/// A link, or where to get it. In JSON: text, or the object of a link file.
#[derive(Clone, Debug, PartialEq)]
pub enum LinkSource {
    /// Whatever [`read_link`] takes.
    Named(String),
    /// The link itself.
    Given(Box<Link>),
}

impl LinkSource {
    pub(crate) fn link(&self) -> Result<Link, Error> {
        match self {
            Self::Named(source) => read_link(source),
            Self::Given(link) => Ok(Link::clone(link)),
        }
    }
}

impl From<&str> for LinkSource {
    fn from(source: &str) -> Self {
        Self::Named(source.into())
    }
}

impl From<Link> for LinkSource {
    fn from(link: Link) -> Self {
        Self::Given(link.into())
    }
}

impl<'de> Deserialize<'de> for LinkSource {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(source) => Ok(Self::Named(source)),
            file => parse_link(&file.to_string(), "given link")
                .map(Self::from)
                .map_err(D::Error::custom),
        }
    }
}

fn entries<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<(String, LinkSource)>, D::Error> {
    Ok(Option::<IndexMap<_, _>>::deserialize(deserializer)?
        .into_iter()
        .flatten()
        .collect())
}

fn device(name: &str) -> Result<Device, Error> {
    let unknown = || {
        Error::new(format_args!(
            "unknown device `{name}`; choose one of {}",
            device_names().join(", ")
        ))
    };
    Device::named(name).ok_or_else(unknown)
}

fn device_names() -> Vec<&'static str> {
    Device::ALL.iter().map(|device| device.name).collect()
}

#[cfg(feature = "cli")]
fn group_link(text: &str) -> Result<(String, LinkSource), &'static str> {
    let (group, link) = text
        .split_once('=')
        .ok_or("write it like tensor=a100x8-nvlink")?;
    Ok((group.into(), link.into()))
}
