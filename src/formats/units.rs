//! Sizes, bandwidths and times as people write them.

use std::fmt;
use std::str::FromStr;

use bytesize::ByteSize;
use serde::de::{Deserialize, Deserializer, Error as _};
use serde_json::Value;

use super::Error;

/// A number of bytes, written `1048576`, `25MiB`, `1.5 GB` or `unlimited`.
///
/// ```
/// use gradfuse::formats::Size;
///
/// assert_eq!("8GiB".parse::<Size>()?, Size(8 << 30));
/// assert_eq!(Size(25 << 20).to_string(), "25.0 MiB");
/// # Ok::<(), gradfuse::formats::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.parse() {
            Ok(ByteSize(u64::MAX)) => Err(Error::new(format_args!(
                "the size `{text}` overflows 64 bits"
            ))),
            Ok(ByteSize(bytes)) => Ok(Self(bytes)),
            Err(_) if text.eq_ignore_ascii_case("unlimited") => Ok(Self(u64::MAX)),
            Err(_) => Err(Error::new(format_args!(
                "`{text}` is not a size; write bytes, or a size like 25MiB or 8GiB"
            ))),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == u64::MAX {
            f.pad("unlimited")
        } else {
            ByteSize(self.0).fmt(f)
        }
    }
}

/// Bytes per second, written `12.5GB/s` or, in bits, `100Gbit/s`, `100Gb/s` or `100Gbps`.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Bandwidth(pub f64);

impl FromStr for Bandwidth {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let invalid = |why: &str| {
            Error::new(format_args!(
                "`{text}` {why}; write 100Gbit/s for bits, 12.5GB/s for bytes"
            ))
        };
        let text = text.trim();
        let lower = text.to_ascii_lowercase();
        let amount = ["/s", "/sec", "ps"]
            .iter()
            .find_map(|per| lower.strip_suffix(per))
            .unwrap_or(&lower);
        let unit = ["bits", "bit", "bytes", "byte", "b"]
            .into_iter()
            .find(|unit| amount.ends_with(unit));
        let unit = unit.ok_or_else(|| invalid("is not a bandwidth"))?;
        let count = &amount[..amount.len() - unit.len()];
        // Only the case of a lone `b` tells bits from bytes, and `gb/s` or `GBPS` shows no care for case.
        let bits = match (unit, text.as_bytes()[count.len()]) {
            ("bit" | "bits", _) => true,
            ("byte" | "bytes", _) => false,
            (_, b'b') if text != lower || text.ends_with("bps") => true,
            (_, b'B') if !text.ends_with("BPS") && !text.ends_with("/S") => false,
            _ => return Err(invalid("could mean bits or bytes")),
        };
        match count.parse() {
            Ok(Size(count @ 1..)) => Ok(Self(count as f64 / if bits { 8.0 } else { 1.0 })),
            _ => Err(invalid("is not a bandwidth above zero")),
        }
    }
}

/// A time in microseconds, written `20us` or `1.5ms`.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Micros(pub f64);

impl FromStr for Micros {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let time =
            humantime::parse_duration(&text.to_lowercase().replace(['\u{b5}', '\u{3bc}'], "u"));
        let invalid = |_| {
            Error::new(format_args!(
                "`{text}` is not a time; write it with a unit, like 20us or 1.5ms"
            ))
        };
        time.map(|time| Self(time.as_nanos() as f64 / 1e3))
            .map_err(invalid)
    }
}

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self.0 {
            time if time.abs() < 1e3 => format!("{time:.1} us"),
            time if time.abs() < 1e7 => format!("{:.2} ms", time / 1e3),
            time => format!("{:.2} s", time / 1e6),
        })
    }
}

/// In JSON a quantity is text with a unit, or a number in the type's own unit.
macro_rules! deserialize_quantity {
    ($($quantity:ident from $number:ident),*) => {$(
        impl<'de> Deserialize<'de> for $quantity {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                match Value::deserialize(deserializer)? {
                    Value::String(text) => text.parse().map_err(D::Error::custom),
                    number => $number::deserialize(number).map(Self).map_err(D::Error::custom),
                }
            }
        }
    )*};
}

deserialize_quantity!(Size from u64, Bandwidth from f64, Micros from f64);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bits_are_not_bytes() {
        for text in [
            "100Gbit/s",
            "100Gb/s",
            "100 Gbps",
            "100gbps",
            "100GBIT/S",
            "100Gbit",
            "12.5GB/s",
            "12500 MBps",
        ] {
            assert_eq!(
                text.parse::<Bandwidth>().unwrap(),
                Bandwidth(12.5e9),
                "{text}"
            );
        }
        assert_eq!(
            "1GiB/s".parse::<Bandwidth>().unwrap(),
            Bandwidth(1_073_741_824.0)
        );
        for text in ["100gb/s", "100GBPS", "100GB/S"] {
            assert!(
                text.parse::<Bandwidth>()
                    .unwrap_err()
                    .to_string()
                    .contains("bits or bytes"),
                "{text}"
            );
        }
        for text in ["", "b", "100", "0GB/s", "-1GB/s", "fast"] {
            assert!(text.parse::<Bandwidth>().is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_and_times_need_known_units() {
        assert_eq!("1.5 kB".parse::<Size>().unwrap(), Size(1500));
        assert_eq!("1.5ms".parse::<Micros>().unwrap(), Micros(1500.0));
        assert_eq!("20 µs".parse::<Micros>().unwrap(), Micros(20.0));
        assert!(
            ["8Gbit", "-1", "99999999999EiB"]
                .iter()
                .all(|text| text.parse::<Size>().is_err())
        );
        assert!("20".parse::<Micros>().is_err());
    }
}
