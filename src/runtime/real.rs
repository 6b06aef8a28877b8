//! The element types of the kernels, and the loops that several of them share.

use std::fmt::Debug;

use itertools::izip;

const LINE_BYTES: usize = 64;

/// A floating-point element: `f32` or `f64`.
///
/// Kernels compute in the element type, in a fixed order, so the width of a machine's vectors does
/// not change their results.
pub trait Real: num_traits::Float + Default + Debug + Send + Sync + 'static {
    /// The nearest element to `value`.
    fn of(value: f64) -> Self;

    /// Raises each of `bases` to `exponent`. None of them may be negative.
    fn raise(bases: &mut [Self], exponent: Self) {
        for base in bases {
            *base = base.powf(exponent);
        }
    }
}

impl Real for f32 {
    #[inline(always)]
    fn of(value: f64) -> Self {
        value as f32
    }

    #[inline(always)]
    fn raise(bases: &mut [Self], exponent: Self) {
        super::power::raise(bases, exponent);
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
        $crate::runtime::real::dispatch(
            #[inline(always)]
            || $body,
        )
    };
}
pub(super) use vectorized;

/// The `FnOnce` bound matters: a closure of another kind is called through a shim, which is not
/// inlined, and so is compiled for the narrowest vectors.
#[inline(always)]
pub(super) fn dispatch<R>(body: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(body)
}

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

/// Calls `update` on each element of a weight, with its state and its gradient, and asks for all
/// three well ahead: with this much arithmetic between loads, the hardware alone falls behind.
#[inline(always)]
pub(super) fn stream<T: Real>(
    weight: &mut [T],
    state: &mut [T],
    grad: &[T],
    update: impl Fn(&mut T, &mut T, T),
) {
    const BLOCK: usize = 32;
    const AHEAD_BYTES: usize = 1024;
    let (weight, last_weights) = weight.as_chunks_mut::<BLOCK>();
    let (state, last_states) = state.as_chunks_mut::<BLOCK>();
    let (grad, last_grads) = grad.as_chunks::<BLOCK>();
    for (weight, state, grad) in izip!(weight, state, grad) {
        for offset in (0..size_of_val(grad)).step_by(LINE_BYTES) {
            for block in [&*weight, state, grad] {
                prefetch_line(block.as_ptr().wrapping_byte_add(AHEAD_BYTES + offset));
            }
        }
        for (w, state, &g) in izip!(weight, state, grad) {
            update(w, state, g);
        }
    }
    for (w, state, &g) in izip!(last_weights, last_states, last_grads) {
        update(w, state, g);
    }
}

/// Asks the cache for the start of `values`. The hardware follows a longer row by itself.
#[inline(always)]
pub(super) fn prefetch<T>(values: &[T]) {
    const MOST_LINES: usize = 64;
    let line = LINE_BYTES / size_of::<T>();
    // One line more than the length fills, for a row that starts in the middle of one.
    for at in 0..values.len().div_ceil(line).min(MOST_LINES) + 1 {
        prefetch_line(
            values
                .as_ptr()
                .wrapping_add((at * line).min(values.len() - 1)),
        );
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn prefetch_line<T>(address: *const T) {
    if let Some(sse) = pulp::core_arch::x86::Sse::try_new() {
        sse._mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch_line<T>(_: *const T) {}
