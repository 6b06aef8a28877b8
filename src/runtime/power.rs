//! A power function that vectorizes, as a call into the C library does not.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

const BLOCK: usize = 64;
const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
const EXPONENT_BIAS: u64 = f64::MAX_EXP as u64 - 1;

/// Raises each of `bases` to `exponent`, which is at least 0; a negative base gives NaN. It works
/// in `f64` to about 11 digits, so a result is the nearest `f32` except in rare near ties.
#[inline(always)]
pub(super) fn raise(bases: &mut [f32], exponent: f32) {
    // Two short loops keep the processor busier than one long chain of dependent operations.
    for bases in bases.chunks_mut(BLOCK) {
        let mut logs = [0.0; BLOCK];
        for (log, &base) in logs.iter_mut().zip(&*bases) {
            *log = f64::from(exponent) * log2(base.into());
        }
        for (base, &log) in bases.iter_mut().zip(&logs) {
            let is_ordinary = (*base > 0.0) & (*base < f32::INFINITY) | (exponent == 0.0);
            let extreme = if *base < 0.0 { f32::NAN } else { *base };
            *base = if is_ordinary {
                exp2(log) as f32
            } else {
                extreme
            };
        }
    }
}

/// Splits `x` into `2^whole * rest`, with `rest` near 1, where the series of artanh is short.
#[inline(always)]
fn log2(x: f64) -> f64 {
    let offset = x.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits());
    let whole = (offset >> 32) as i32 >> (FRACTION_BITS - 32);
    let rest = f64::from_bits(FRAC_1_SQRT_2.to_bits() + offset % (1 << FRACTION_BITS));
    let ratio = (rest - 1.0) / (rest + 1.0);
    let odd = [1.0, 3.0, 5.0, 7.0, 9.0, 11.0, 13.0, 15.0];
    series(ratio * ratio, odd).mul_add(2.0 * LOG2_E * ratio, whole.into())
}

/// Splits `x` into a whole number, which becomes the exponent's bits, and a small rest.
#[inline(always)]
fn exp2(x: f64) -> f64 {
    /// Adding this rounds to a whole number, and leaves that number in the lowest bits.
    const ROUNDER: f64 = (3u64 << (FRACTION_BITS - 1)) as f64;
    // Further out, an `f32` is zero or infinite anyway.
    let x = x.clamp(-200.0, 200.0);
    let rounded = x + ROUNDER;
    let scale = f64::from_bits((rounded.to_bits() + EXPONENT_BIAS) << FRACTION_BITS);
    let rest = (x - (rounded - ROUNDER)) * LN_2;
    let factorials = [
        1.0, 1.0, 2.0, 6.0, 24.0, 120.0, 720.0, 5040.0, 40320.0, 362880.0,
    ];
    scale * series(rest, factorials)
}

/// The sum of `x^i / divisors[i]`. Even and odd terms make two chains, which run side by side.
#[inline(always)]
fn series<const TERMS: usize>(x: f64, divisors: [f64; TERMS]) -> f64 {
    let (mut even, mut odd) = (1.0 / divisors[TERMS - 2], 1.0 / divisors[TERMS - 1]);
    for pair in (0..TERMS / 2 - 1).rev() {
        even = even.mul_add(x * x, 1.0 / divisors[2 * pair]);
        odd = odd.mul_add(x * x, 1.0 / divisors[2 * pair + 1]);
    }
    odd.mul_add(x, even)
}

#[cfg(test)]
mod tests {
    fn power(base: f32, exponent: f32) -> f32 {
        let mut values = [base];
        super::raise(&mut values, exponent);
        values[0]
    }

    #[test]
    fn every_magnitude_is_within_one_rounding() {
        let bases = (0..f32::MAX.to_bits()).step_by(100_003).map(f32::from_bits);
        let (mut all, mut off) = (0, 0);
        for base in bases.chain([1.0, f32::INFINITY]) {
            for exponent in [0.0, 1e-3, 0.3, 0.7, 1.0, 2.5, 40.0] {
                let exact = f64::from(base).powf(f64::from(exponent)) as f32;
                let ulps = power(base, exponent).to_bits().abs_diff(exact.to_bits());
                assert!(ulps <= 1, "{base} to the {exponent}");
                (all, off) = (all + 1, off + ulps);
            }
        }
        assert!(off * 10_000 < all, "{off} of {all} are not the nearest");
        assert!(power(f32::NAN, 0.3).is_nan() && power(-1.0, 0.3).is_nan());
    }
}
