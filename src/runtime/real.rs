//! The element types of the kernels, and the loops that several of them share.

use std::fmt::Debug;

/// A floating-point element: `f32` or `f64`.
///
/// Kernels compute in the element type, in a fixed order and with no fused multiply-add, so the
/// width of a machine's vectors does not change their results.
pub trait Real: num_traits::Float + Default + Debug + Send + Sync + 'static {
    /// The nearest element to `value`.
    fn of(value: f64) -> Self;
}

impl Real for f32 {
    #[inline(always)]
    fn of(value: f64) -> Self {
        value as f32
    }
}

impl Real for f64 {
    #[inline(always)]
    fn of(value: f64) -> Self {
        value
    }
}

/// Runs a loop compiled for the widest vectors that this machine has. Only inlined code gains,
/// which is why the kernels' small functions are `inline(always)`.
macro_rules! vectorized {
    ($body:expr) => {
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || $body,
        )
    };
}
pub(super) use vectorized;

#[inline(always)]
pub(super) fn add<T: Real>(sums: &mut [T], terms: &[T]) {
    for (sum, &term) in sums.iter_mut().zip(terms) {
        *sum = *sum + term;
    }
}

#[inline(always)]
pub(super) fn divide<T: Real>(values: &mut [T], count: usize) {
    let count = T::of(count as f64);
    for value in values {
        *value = *value / count;
    }
}

/// Asks the cache for the start of `values`. The hardware follows a longer row by itself.
#[inline(always)]
pub(super) fn prefetch<T>(values: &[T]) {
    const LINE_BYTES: usize = 64;
    const MOST_LINES: usize = 8;
    let lines = values.iter().step_by(LINE_BYTES / size_of::<T>());
    for value in lines.take(MOST_LINES).chain(values.last()) {
        prefetch_line(value);
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn prefetch_line<T>(value: &T) {
    if let Some(sse) = pulp::core_arch::x86::Sse::try_new() {
        sse._mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(std::ptr::from_ref(value).cast());
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch_line<T>(_: &T) {}
