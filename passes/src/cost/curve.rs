//! The time of one collective as a function of its size.

use std::ops::RangeInclusive;

/// Far beyond any real transfer, and small enough that sums of times stay finite.
const MAX_TIME_US: f64 = 1e18;

/// Why points do not make a curve.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum CurveError {
    /// No point has a size above zero.
    #[error("the link is empty: it needs a time for at least one size above zero")]
    Empty,
    /// A time is negative, not a number or absurd.
    #[error(
        "the time for {bytes} bytes is {time_us} us, but must lie between 0 and {MAX_TIME_US:e}"
    )]
    BadTime {
        /// The point's size.
        bytes: u64,
        /// The point's time.
        time_us: f64,
    },
}

/// Straight lines between measured points; flat below the first, proportional beyond the last.
///
/// Each time is lowered to the least at any larger size. So the curve never falls, which the
/// planners rely on, and a slow outlier cannot steer a plan.
///
/// ```
/// use gradfuse_passes::cost::Curve;
///
/// let curve = Curve::new([(8, 900.0), (1000, 20.0), (3000, 40.0)])?;
/// assert_eq!([8, 2000, 6000].map(|bytes| curve.time_us(bytes)), [20.0, 30.0, 80.0]);
/// # Ok::<(), gradfuse_passes::cost::CurveError>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Curve {
    points: Vec<(u64, f64)>,
    pieces: Vec<Piece>,
}

/// The line that a curve follows from `from_bytes` up to the next piece.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Piece {
    pub from_bytes: u64,
    pub from_us: f64,
    pub us_per_byte: f64,
    /// The least time per byte of any size up to `from_bytes`.
    best_rate: f64,
}

impl Piece {
    #[inline]
    pub fn time_us(&self, bytes: u64) -> f64 {
        self.from_us + (bytes - self.from_bytes) as f64 * self.us_per_byte
    }
}

impl Curve {
    /// A curve through `(bytes, microseconds)` points in any order. Zero sizes are skipped.
    pub fn new(points: impl IntoIterator<Item = (u64, f64)>) -> Result<Self, CurveError> {
        let mut points: Vec<_> = points.into_iter().collect();
        if let Some(&(bytes, time_us)) = points
            .iter()
            .find(|(_, time)| !(0.0..=MAX_TIME_US).contains(time))
        {
            return Err(CurveError::BadTime { bytes, time_us });
        }
        points.retain(|&(bytes, _)| bytes > 0);
        points.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        points.dedup_by_key(|&mut (bytes, _)| bytes);
        let mut least = f64::INFINITY;
        for (_, time) in points.iter_mut().rev() {
            least = least.min(*time);
            *time = least;
        }
        if points.is_empty() {
            Err(CurveError::Empty)
        } else {
            Ok(Self::through(points))
        }
    }

    /// The curve `latency_us + bytes / bytes_per_second`.
    pub fn linear(bytes_per_second: f64, latency_us: f64) -> Result<Self, CurveError> {
        Self::new(
            [1, 1 << 44]
                .map(|bytes: u64| (bytes, latency_us + bytes as f64 * 1e6 / bytes_per_second)),
        )
    }

    /// The curve on which nothing takes time.
    pub(crate) fn free() -> Self {
        Self::through(vec![(1, 0.0)])
    }

    fn through(points: Vec<(u64, f64)>) -> Self {
        let piece = |(from_bytes, from_us), us_per_byte| Piece {
            from_bytes,
            from_us,
            us_per_byte,
            best_rate: f64::INFINITY,
        };
        let last = points[points.len() - 1];
        let mut pieces = vec![piece((0, points[0].1), 0.0)];
        pieces.extend(points.windows(2).map(|pair| {
            piece(
                pair[0],
                (pair[1].1 - pair[0].1) / (pair[1].0 - pair[0].0) as f64,
            )
        }));
        pieces.push(piece(last, last.1 / last.0 as f64));
        pieces.dedup_by(|next, piece| next.us_per_byte == piece.us_per_byte);
        for at in 1..pieces.len() {
            pieces[at].best_rate = pieces[at - 1]
                .best_rate
                .min(pieces[at].from_us / pieces[at].from_bytes as f64);
        }
        Self { points, pieces }
    }

    /// The time of a collective whose whole buffer has this size.
    #[inline]
    pub fn time_us(&self, bytes: u64) -> f64 {
        self.piece(bytes).time_us(bytes)
    }

    #[inline]
    fn piece(&self, bytes: u64) -> &Piece {
        &self.pieces[self
            .pieces
            .partition_point(|piece| piece.from_bytes <= bytes)
            - 1]
    }

    /// The points by rising size, with their times lowered.
    pub fn points(&self) -> &[(u64, f64)] {
        &self.points
    }

    /// The sizes between the first and the last point. Times outside them are extrapolated.
    pub fn measured_range(&self) -> RangeInclusive<u64> {
        self.points[0].0..=self.points[self.points.len() - 1].0
    }

    /// This curve with every time multiplied by `factor`, which must not be negative.
    pub fn scaled(&self, factor: f64) -> Self {
        self.map_times(|_, time| time * factor)
    }

    /// `change` must keep the times from falling.
    pub(crate) fn map_times(&self, change: impl Fn(u64, f64) -> f64) -> Self {
        Self::through(
            self.points
                .iter()
                .map(|&(bytes, time)| (bytes, change(bytes, time)))
                .collect(),
        )
    }

    pub(crate) fn pieces(&self) -> &[Piece] {
        &self.pieces
    }

    /// This curve with the first `bytes` of each collective free.
    pub(crate) fn discounted(&self, bytes: u64) -> Self {
        let shifted = self
            .points
            .iter()
            .map(|&(size, time)| (size.saturating_add(bytes), time));
        Self::new(shifted).expect("the times are those of a curve")
    }

    /// The least time per byte of any collective of at most `bytes`.
    pub(crate) fn best_rate(&self, bytes: u64) -> f64 {
        let bytes = bytes.max(1);
        let piece = self.piece(bytes);
        piece.best_rate.min(piece.time_us(bytes) / bytes as f64)
    }

    /// A time that no cuts of so many bytes can beat. It never falls as they grow.
    pub(crate) fn least_us(&self, bytes: u64) -> f64 {
        bytes as f64 * self.best_rate(bytes)
    }
}
