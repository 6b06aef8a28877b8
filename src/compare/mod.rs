//! Every strategy side by side, and the best setting for people who can only change a flag.
//!
//! ```
//! use gradfuse::compare::compare;
//! use gradfuse::{Options, formats};
//!
//! let graph = formats::read_graph("fixtures/graphs/tiny.json")?;
//! let comparison = compare(&graph, &Options::default())?;
//! for plain in &comparison.settings {
//!     println!("{}: {} gives up {:.0} us a step", plain.framework, plain.setting, plain.gives_up_us);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod plain;

use serde::Serialize;

pub use plain::PlainSetting;

use crate::analysis::Transfers;
use crate::formats::{Size, StrategyName, StrategySettings};
use crate::ir::{Graph, Name};
use crate::partition::Auto;
use crate::{Error, Options, Planner, Prediction};

/// The simulated steps of one graph under every strategy.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The graph's name.
    pub graph: Name,
    /// The link's name.
    pub link: Name,
    /// No legal plan has a shorter step.
    pub lower_bound_us: f64,
    /// `auto` first. A strategy that needs settings has the best of a few.
    pub strategies: Vec<Outcome>,
    /// The best setting found for each framework that could run the graph.
    pub settings: Vec<PlainSetting>,
}

/// How one strategy fares.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// Its name, and the flags that give its settings.
    pub strategy: String,
    /// Its simulated step, if it has a plan.
    pub prediction: Option<Prediction>,
    /// Why it has none.
    pub failure: Option<String>,
}

impl Outcome {
    fn new(strategy: impl ToString, result: Result<Prediction, String>) -> Self {
        Self {
            strategy: strategy.to_string(),
            prediction: result.as_ref().ok().copied(),
            failure: result.err(),
        }
    }

    /// The outcome of the strategy that `settings` give.
    pub fn of(planner: &Planner<'_>, settings: &StrategySettings) -> Self {
        let predict = || {
            let strategy = settings.build().map_err(|error| error.to_string())?;
            planner
                .predict(strategy.as_ref())
                .map_err(|error| match error {
                    Error::MemoryLimit {
                        least_peak_bytes, ..
                    } => format!("needs {}, over the memory limit", Size(least_peak_bytes)),
                    error => error.to_string(),
                })
        };
        Self::new(settings, predict())
    }

    fn step_us(&self) -> f64 {
        self.prediction
            .map_or(f64::INFINITY, |prediction| prediction.step_us)
    }
}

/// How the input fares unfused and under the default rules of DDP and XLA, but for `except`.
pub fn peers(planner: &Planner<'_>, except: Option<&StrategySettings>) -> Vec<Outcome> {
    let rules = [StrategyName::Unfused, StrategyName::Ddp, StrategyName::Xla];
    let rules = rules.map(StrategySettings::named).into_iter();
    rules
        .filter(|rule| Some(rule) != except)
        .map(|rule| Outcome::of(planner, &rule))
        .collect()
}

/// Simulates every strategy on `graph`. It fails only if `auto` finds no plan.
pub fn compare(graph: &Graph, options: &Options) -> Result<Comparison, Error> {
    let planner = Planner::new(graph, options)?;
    let auto = planner.predict(&Auto)?;
    let best_of = |settings: Vec<StrategySettings>| {
        let outcomes = settings
            .iter()
            .map(|settings| Outcome::of(&planner, settings));
        outcomes.min_by(|a, b| a.step_us().total_cmp(&b.step_us()))
    };
    let others = contenders(planner.allreduce_graph().transfers(), options)
        .into_iter()
        .filter_map(best_of);
    Ok(Comparison {
        graph: graph.name().into(),
        link: options.costs.link.name.clone(),
        lower_bound_us: planner.lower_bound_us().min(auto.step_us),
        strategies: [Outcome::new(StrategyName::Auto, Ok(auto))]
            .into_iter()
            .chain(others)
            .collect(),
        settings: plain::best_settings(&planner, auto.step_us),
    })
}

/// The settings to try, for each strategy but `auto`. `split-indices` is the plain setting of MindSpore.
fn contenders(transfers: &Transfers<'_>, options: &Options) -> Vec<Vec<StrategySettings>> {
    use StrategyName::*;
    let named = StrategySettings::named;
    let counts = || [2, 4, 8, 16, 32].into_iter().map(Some);
    let caps = (20..30).step_by(2).map(|power| Some(Size(1 << power)));
    let has_ids = transfers
        .iter()
        .any(|(id, _)| transfers.attr(id, "fusion").is_some());
    let fixed = [Unfused, Ddp, Xla, BestCap, Fewest]
        .into_iter()
        .chain(has_ids.then_some(FusionIds));
    let swept = [
        caps.map(|cap| StrategySettings {
            cap,
            ..named(SizeCap)
        })
        .collect(),
        counts()
            .map(|groups| StrategySettings {
                groups,
                ..named(EqualGroups)
            })
            .collect(),
        counts()
            .map(|times| StrategySettings {
                times,
                ..named(Cost)
            })
            .collect(),
        [2.0, 8.0, 32.0, 128.0]
            .map(|tail| para_size(options, tail))
            .into(),
    ];
    fixed.map(|name| vec![named(name)]).chain(swept).collect()
}

/// MindSpore's algorithm 2 with the link's own figures, and a last bucket of `tail` latencies.
fn para_size(options: &Options, tail: f64) -> StrategySettings {
    const LARGE: u64 = 1 << 27;
    let curve = &options.costs.link.all_reduce;
    let latency_us = three_digits(curve.time_us(1));
    StrategySettings {
        tail_time: Some(tail * latency_us),
        inherent_time: Some(latency_us),
        time_per_byte: Some(three_digits(curve.time_us(LARGE) / LARGE as f64)),
        time_per_cost: Some(1.0),
        measured_cost: true,
        ..StrategySettings::named(StrategyName::ParaSize)
    }
}

/// A figure that people will type is rounded before it is tried.
fn three_digits(figure: f64) -> f64 {
    format!("{figure:.2e}").parse().unwrap_or(figure)
}
