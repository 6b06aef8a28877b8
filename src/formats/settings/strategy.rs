//! A strategy from its name and its settings.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Strategy;
use crate::analysis::Measure;
use crate::formats::{Error, Size};
use crate::mindspore::FusionRule;
use crate::partition::{
    Auto, BestCap, Cost, Ddp, EqualGroups, Fewest, FusionIds, ParaSize, SizeCap, SplitIndices,
    Unfused, Xla,
};

/// The built-in strategies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum StrategyName {
    /// The best buckets and order for the link.
    #[default]
    Auto,
    /// Every tensor alone.
    Unfused,
    /// PyTorch DDP's rule; takes cap and first-cap.
    Ddp,
    /// The rule of XLA's combiners; takes cap and count.
    Xla,
    /// DDP's rule at the best cap of a sweep.
    BestCap,
    /// As few collectives as the dependencies allow.
    Fewest,
    /// Buckets that never pass a size; needs cap.
    SizeCap,
    /// Buckets that end at given positions; needs split-at.
    SplitIndices,
    /// Buckets with equally many members; needs groups.
    EqualGroups,
    /// The `fusion` ids in the graph; 0 stays alone.
    FusionIds,
    /// MindSpore's algorithm 1; takes times and tail-percent.
    Cost,
    /// MindSpore's algorithm 2; needs tail-time, inherent-time, time-per-byte and time-per-cost.
    ParaSize,
}

impl fmt::Display for StrategyName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A strategy's name and settings. It displays as the flags that give it.
///
/// ```
/// use gradfuse::formats::StrategySettings;
///
/// let settings: StrategySettings = serde_json::from_str(r#"{"strategy": "ddp", "cap": "1MiB"}"#)?;
/// assert_eq!(settings.build()?.name(), "ddp");
/// assert_eq!(settings.to_string(), "ddp --cap 1048576");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[cfg_attr(feature = "cli", derive(clap::Args), command(about = None, long_about = None, next_help_heading = "Strategy"))]
pub struct StrategySettings {
    /// How to choose the buckets; `auto` if absent.
    #[cfg_attr(
        feature = "cli",
        arg(long, short, value_name = "NAME", ignore_case = true)
    )]
    pub strategy: Option<StrategyName>,
    /// ddp, xla, size-cap: the bucket size.
    #[cfg_attr(feature = "cli", arg(long, value_name = "SIZE"))]
    pub cap: Option<Size>,
    /// ddp: the first bucket's size; if absent, the given cap or else 1 MiB.
    #[cfg_attr(feature = "cli", arg(long, value_name = "SIZE"))]
    pub first_cap: Option<Size>,
    /// xla: the most members of a bucket; 256 if absent.
    #[cfg_attr(feature = "cli", arg(long))]
    pub count: Option<usize>,
    /// split-indices: a bucket ends after each of these positions, counted from 0.
    #[cfg_attr(
        feature = "cli",
        arg(long, value_name = "I,J,...", value_delimiter = ',')
    )]
    pub split_at: Option<Vec<usize>>,
    /// equal-groups: the number of buckets.
    #[cfg_attr(feature = "cli", arg(long, value_name = "COUNT"))]
    pub groups: Option<usize>,
    /// cost: the number of buckets; 2 if absent.
    #[cfg_attr(feature = "cli", arg(long, value_name = "COUNT"))]
    pub times: Option<usize>,
    /// cost: the last bucket's share of the backward pass, from 0 to below 1; 0.1 if absent.
    #[cfg_attr(feature = "cli", arg(long, value_name = "SHARE"))]
    pub tail_percent: Option<f64>,
    /// para-size: the time that the last bucket may take. Its four times share any one unit.
    #[cfg_attr(feature = "cli", arg(long, value_name = "NUMBER"))]
    pub tail_time: Option<f64>,
    /// para-size: the latency of an all-reduce.
    #[cfg_attr(feature = "cli", arg(long, value_name = "NUMBER"))]
    pub inherent_time: Option<f64>,
    /// para-size: an all-reduce's time for each byte.
    #[cfg_attr(feature = "cli", arg(long, value_name = "NUMBER"))]
    pub time_per_byte: Option<f64>,
    /// para-size: the compute time for each unit of an op's cost.
    #[cfg_attr(feature = "cli", arg(long, value_name = "NUMBER"))]
    pub time_per_cost: Option<f64>,
    /// cost, para-size: an op costs its time in microseconds, rather than the bytes of its inputs.
    #[cfg_attr(feature = "cli", arg(long))]
    pub measured_cost: bool,
}

impl StrategySettings {
    /// The strategy with this name, and no settings.
    pub fn named(strategy: StrategyName) -> Self {
        Self {
            strategy: Some(strategy),
            ..Self::default()
        }
    }

    /// The strategy's name.
    pub fn name(&self) -> StrategyName {
        self.strategy.unwrap_or_default()
    }

    /// The strategy, unless it lacks a setting or is given one that it would ignore.
    pub fn build(&self) -> Result<Box<dyn Strategy>, Error> {
        let mut unused = self.clone();
        let strategy = unused.take_strategy()?;
        match unused.given().next() {
            Some((setting, _)) => Err(Error::new(format_args!(
                "the strategy `{}` takes no `{setting}`",
                self.name()
            ))),
            None => Ok(strategy),
        }
    }

    /// The strategy as a rule for the Mirrors of a forward graph, if it is one of MindSpore's.
    pub fn fusion_rule(&self) -> Result<Option<Box<dyn FusionRule>>, Error> {
        Ok(match self.name() {
            StrategyName::Cost => Some(Box::new(self.clone().take_cost())),
            StrategyName::ParaSize => Some(Box::new(self.clone().take_para_size()?)),
            _ => None,
        })
    }

    /// Clears the settings that it uses.
    fn take_strategy(&mut self) -> Result<Box<dyn Strategy>, Error> {
        let name = self.name();
        Ok(match name {
            StrategyName::Auto => Box::new(Auto),
            StrategyName::Unfused => Box::new(Unfused),
            StrategyName::Ddp => {
                let rule = self
                    .cap
                    .take()
                    .map_or_else(Ddp::default, |cap| Ddp::with_cap(cap.0));
                Box::new(Ddp {
                    first_bytes: self.first_cap.take().map_or(rule.first_bytes, |cap| cap.0),
                    ..rule
                })
            }
            StrategyName::Xla => Box::new(Xla {
                threshold_bytes: self
                    .cap
                    .take()
                    .map_or(Xla::default().threshold_bytes, |cap| cap.0),
                max_operands: self.count.take().unwrap_or(Xla::default().max_operands),
            }),
            StrategyName::BestCap => Box::new(BestCap),
            StrategyName::Fewest => Box::new(Fewest),
            StrategyName::SizeCap => Box::new(SizeCap {
                bytes: need(name, "cap", &mut self.cap)?.0,
            }),
            StrategyName::SplitIndices => Box::new(SplitIndices {
                ends: need(name, "split-at", &mut self.split_at)?,
            }),
            StrategyName::EqualGroups => Box::new(EqualGroups {
                groups: need(name, "groups", &mut self.groups)?,
            }),
            StrategyName::FusionIds => Box::new(FusionIds),
            StrategyName::Cost => Box::new(self.take_cost()),
            StrategyName::ParaSize => Box::new(self.take_para_size()?),
        })
    }

    fn take_cost(&mut self) -> Cost {
        Cost {
            times: self.times.take().unwrap_or(Cost::default().times),
            tail_percent: self
                .tail_percent
                .take()
                .unwrap_or(Cost::default().tail_percent),
            measure: self.take_measure(),
        }
    }

    fn take_para_size(&mut self) -> Result<ParaSize, Error> {
        let name = self.name();
        Ok(ParaSize {
            tail_time: need(name, "tail-time", &mut self.tail_time)?,
            inherent_time: need(name, "inherent-time", &mut self.inherent_time)?,
            time_per_byte: need(name, "time-per-byte", &mut self.time_per_byte)?,
            time_per_cost: need(name, "time-per-cost", &mut self.time_per_cost)?,
            measure: self.take_measure(),
        })
    }

    fn take_measure(&mut self) -> Measure {
        if std::mem::take(&mut self.measured_cost) {
            Measure::Time
        } else {
            Measure::InputBytes
        }
    }

    /// The settings that have a value, by the names of their flags.
    fn given(&self) -> impl Iterator<Item = (String, Value)> {
        let Ok(Value::Object(fields)) = serde_json::to_value(self) else {
            unreachable!("a struct is a JSON object")
        };
        let is_given = |(name, value): &(String, Value)| {
            name != "strategy" && !value.is_null() && *value != false
        };
        fields
            .into_iter()
            .filter(is_given)
            .map(|(name, value)| (name.replace('_', "-"), value))
    }
}

fn need<T>(strategy: StrategyName, name: &str, setting: &mut Option<T>) -> Result<T, Error> {
    setting
        .take()
        .ok_or_else(|| Error::new(format_args!("the strategy `{strategy}` needs `{name}`")))
}

impl fmt::Display for StrategySettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().fmt(f)?;
        self.given().try_for_each(|(flag, value)| match value {
            Value::Bool(_) => write!(f, " --{flag}"),
            Value::Array(items) => write!(f, " --{flag} {}", items.iter().format(",")),
            value => write!(f, " --{flag} {value}"),
        })
    }
}
