//! The first values of a parameter.

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::SeedableRng;
use rand_distr::{Distribution, StandardNormal};

use super::Table;
use super::error::{Error, try_filled};

/// How a table starts. A row's values follow from the seeds and its number alone, so a model starts
/// the same however many servers share it.
///
/// ```
/// use gradfuse::runtime::{Init, Table};
///
/// let whole = Init::weight(1, 7).values(&Table::new(0..10, 4))?;
/// let shard = Init::weight(1, 7).values(&Table::new(5..10, 4))?;
/// assert_eq!(shard, whole[20..]);
/// # Ok::<(), gradfuse::runtime::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Init {
    /// All zeros.
    #[default]
    Zeros,
    /// One value throughout, as for an accumulator.
    Constant(f32),
    /// Normal samples with mean 0.
    Normal {
        /// Their standard deviation.
        deviation: f32,
        /// The seed of the whole job.
        global_seed: u64,
        /// The seed of this parameter.
        op_seed: u64,
    },
}

impl Init {
    /// MindSpore's start for an embedding table: normal, with deviation 0.01.
    pub fn weight(global_seed: u64, op_seed: u64) -> Self {
        Self::Normal {
            deviation: 0.01,
            global_seed,
            op_seed,
        }
    }

    /// The values of the rows that `table` holds.
    pub fn values(self, table: &Table) -> Result<Vec<f32>, Error> {
        let fill = if let Self::Constant(value) = self {
            value
        } else {
            0.0
        };
        let mut values = try_filled("the table", fill, table.length())?;
        table.check_weight(&values)?;
        if let Self::Normal {
            deviation,
            global_seed,
            op_seed,
        } = self
        {
            if !(0.0..f32::INFINITY).contains(&deviation) {
                let (value, rule) = (deviation.into(), "finite and at least 0");
                return Err(Error::Setting {
                    name: "deviation",
                    value,
                    rule,
                });
            }
            let seed = bytemuck::cast([global_seed, op_seed, 0, 0].map(u64::to_le_bytes));
            for (row, values) in table.rows.clone().zip(values.chunks_exact_mut(table.width)) {
                let mut random = ChaCha8Rng::from_seed(seed);
                random.set_stream(row as u64);
                values.fill_with(|| {
                    deviation * Distribution::<f32>::sample(&StandardNormal, &mut random)
                });
            }
        }
        Ok(values)
    }
}
