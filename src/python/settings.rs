//! Keyword arguments as a strategy and options. They have the names of the command's flags.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::error::{fail, located};
use super::value::to_value;
use crate::cost::Device;
use crate::formats::{OptionSettings, StrategySettings};
use crate::{Options, Strategy};

pub struct Settings {
    pub strategy: StrategySettings,
    options: OptionSettings,
    device: Option<Device>,
}

impl Settings {
    /// A keyword that is `None` counts as absent.
    pub fn parse(keywords: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let mut fields = Map::new();
        for (name, object) in keywords.into_iter().flatten() {
            let value = to_value(&object);
            match value.map_err(|error| located(name.py(), format_args!("`{name}`"), error))? {
                Value::Null => {}
                value => drop(fields.insert(name.extract()?, value)),
            }
        }
        round_sizes_down(&mut fields);
        let device = match fields.get("device") {
            Some(Value::Object(_)) => fields.remove("device").map(own_device).transpose()?,
            _ => None,
        };
        let of_strategy = serde_json::to_value(StrategySettings::default()).map_err(fail)?;
        let (strategy, options) = fields
            .into_iter()
            .partition(|(name, _)| of_strategy.get(name).is_some());
        Ok(Self {
            strategy: read(strategy)?,
            options: read(options)?,
            device,
        })
    }

    /// For a `function` that would ignore a strategy and its settings.
    pub fn without_strategy(self, function: &str) -> PyResult<Self> {
        if self.strategy == StrategySettings::default() {
            Ok(self)
        } else {
            Err(fail(format_args!("`{function}` takes no strategy")))
        }
    }

    pub fn strategy(&self) -> PyResult<Box<dyn Strategy>> {
        Ok(self.strategy.build()?)
    }

    /// May read files, so call it without the GIL.
    pub fn options(&self) -> PyResult<Options> {
        let mut options = self.options.build()?;
        options.costs.device = self.device.unwrap_or(options.costs.device);
        options.validate().map_err(fail)?;
        Ok(options)
    }
}

fn read<T: DeserializeOwned>(fields: Map<String, Value>) -> PyResult<T> {
    serde_path_to_error::deserialize(fields).map_err(|error| match error.inner().to_string() {
        cause if cause.starts_with("unknown field") => {
            fail(cause + ", or `strategy` and its settings")
        }
        cause => fail(format_args!("`{}`: {cause}", error.path())),
    })
}

/// In Python, `8e9` and `0.9 * total` are floats.
fn round_sizes_down(fields: &mut Map<String, Value>) {
    for name in ["memory_limit", "max_bucket_bytes", "cap", "first_cap"] {
        if let Some(size) = fields.get_mut(name).filter(|size| size.is_f64())
            && let Some(bytes @ 0.0..) = size.as_f64()
        {
            *size = (bytes as u64).into();
        }
    }
}

fn own_device(figures: Value) -> PyResult<Device> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Figures {
        half_flops: f64,
        single_flops: f64,
        bytes_per_second: f64,
        kernel_us: f64,
    }
    let invalid = |cause: &dyn std::fmt::Display| fail(format_args!("`device`: {cause}"));
    let Figures {
        half_flops,
        single_flops,
        bytes_per_second,
        kernel_us,
    } = Figures::deserialize(figures).map_err(|error| invalid(&error))?;
    if half_flops.min(single_flops).min(bytes_per_second) < 1.0 {
        return Err(invalid(&"its rates must be at least 1 a second"));
    }
    if !(0.0..=1e15).contains(&kernel_us) {
        return Err(invalid(&"`kernel_us` must be a time of 0 or more"));
    }
    Ok(Device {
        name: "given device",
        half_flops,
        single_flops,
        bytes_per_second,
        kernel_us,
    })
}
