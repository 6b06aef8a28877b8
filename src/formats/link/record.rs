//! Version 1 of the link file.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use crate::cost::{Curve, Link};
use crate::formats::{Error, json};

/// `[bytes, microseconds]`. Scripts write sizes as `1e6` or `1024.0` too.
pub(super) type Point = (Number, f64);

/// The measured times of collectives on one network.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "gradfuse link file")]
pub(in crate::formats) struct LinkRecord {
    /// The version of the format; 1 if absent.
    #[schemars(with = "Option<u32>", extend("const" = 1))]
    pub gradfuse_link: Option<Value>,
    /// What reports call the link; the file's name if absent.
    pub name: Option<String>,
    /// How many ranks it was measured on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranks: Option<u32>,
    /// All-reduce times, as `[bytes, microseconds]`.
    pub points: Vec<Point>,
    /// All-gather times by the size of the whole buffer; half the all-reduce's if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub all_gather: Option<Vec<Point>>,
    /// Reduce-scatter times by the size of the whole buffer; half the all-reduce's if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reduce_scatter: Option<Vec<Point>>,
}

impl LinkRecord {
    pub fn of(link: &Link) -> Self {
        let points = |curve: &Curve| {
            curve
                .points()
                .iter()
                .map(|&(bytes, time)| (bytes.into(), time))
                .collect()
        };
        Self {
            gradfuse_link: Some(json::VERSION.into()),
            name: Some(link.name.to_string()),
            ranks: link.ranks,
            points: points(&link.all_reduce),
            all_gather: link.all_gather.as_ref().map(points),
            reduce_scatter: link.reduce_scatter.as_ref().map(points),
        }
    }

    pub fn link(&self, default_name: &str) -> Result<Link, Error> {
        let optional = |field, points: &Option<Vec<Point>>| {
            points
                .as_deref()
                .map(|points| curve(field, points))
                .transpose()
        };
        Ok(Link {
            name: self.name.as_deref().unwrap_or(default_name).into(),
            ranks: self.ranks,
            all_reduce: curve("points", &self.points)?,
            all_gather: optional("all_gather", &self.all_gather)?,
            reduce_scatter: optional("reduce_scatter", &self.reduce_scatter)?,
        })
    }
}

fn curve(field: &str, points: &[Point]) -> Result<Curve, Error> {
    let sized = points.iter().enumerate().map(|(at, (size, time))| {
        // A fraction of a byte means that the columns are swapped, or in other units.
        let whole = || {
            size.as_f64()
                .filter(|bytes| bytes.fract() == 0.0 && (0.0..u64::MAX as f64).contains(bytes))
        };
        let cause = "is not a number of bytes; a point is [bytes, microseconds]";
        let bytes = size.as_u64().or_else(|| whole().map(|bytes| bytes as u64));
        bytes
            .map(|bytes| (bytes, *time))
            .ok_or_else(|| Error::new(format_args!("`{field}[{at}]`: {size} {cause}")))
    });
    sized
        .process_results(|points| Curve::new(points))?
        .map_err(|error| Error::new(format_args!("`{field}`: {error}")))
}
