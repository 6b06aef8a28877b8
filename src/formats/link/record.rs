//! Version 1 of the link file.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use crate::cost::{Curve, Link};
use crate::formats::{Error, json};

/// `[bytes, microseconds]`.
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
    #[schemars(with = "Option<u32>")]
    pub ranks: Option<Number>,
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
            ranks: link.ranks.map(Number::from),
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
        let ranks = |count: &Number| {
            let ranks = whole(count).and_then(|count| count.try_into().ok());
            ranks.ok_or_else(|| Error::new(format_args!("`ranks`: {count} is not a count")))
        };
        Ok(Link {
            name: self.name.as_deref().unwrap_or(default_name).into(),
            ranks: self.ranks.as_ref().map(ranks).transpose()?,
            all_reduce: curve("points", &self.points)?,
            all_gather: optional("all_gather", &self.all_gather)?,
            reduce_scatter: optional("reduce_scatter", &self.reduce_scatter)?,
        })
    }
}

fn curve(field: &str, points: &[Point]) -> Result<Curve, Error> {
    let sized = points.iter().enumerate().map(|(at, (size, time))| {
        // A fraction of a byte means that the columns are swapped, or in other units.
        let cause = "is not a number of bytes; a point is [bytes, microseconds]";
        whole(size)
            .map(|bytes| (bytes, *time))
            .ok_or_else(|| Error::new(format_args!("`{field}[{at}]`: {size} {cause}")))
    });
    sized
        .process_results(|points| Curve::new(points))?
        .map_err(|error| Error::new(format_args!("`{field}`: {error}")))
}

/// Scripts write whole numbers as `1e6` or `1024.0` too.
fn whole(number: &Number) -> Option<u64> {
    let is_whole = |value: &f64| value.fract() == 0.0 && (0.0..u64::MAX as f64).contains(value);
    let from_float = || number.as_f64().filter(is_whole).map(|value| value as u64);
    number.as_u64().or_else(from_float)
}
