use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Neg, Sub};
use std::str::FromStr;

use rust_decimal::prelude::{FromPrimitive, ToPrimitive};
use rust_decimal::{Decimal, RoundingStrategy};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const DECIMALS: u32 = 9;

/// US dollars, held as a whole number of billionths and written as a decimal string.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(feature = "server", derive(sqlx::Type, utoipa::ToSchema), sqlx(transparent))]
#[cfg_attr(feature = "server", schema(value_type = String, pattern = r"^-?\d{1,10}(\.\d+)?$", example = "12.5"))]
pub struct Money(i64);

impl Money {
    pub const ZERO: Self = Self(0);

    pub const fn from_nanos(nanos: i64) -> Self {
        Self(nanos)
    }

    pub const fn nanos(self) -> i64 {
        self.0
    }

    /// Rounds to the nearest billionth. `None` beyond about nine billion dollars.
    pub fn from_dollars(dollars: Decimal) -> Option<Self> {
        let nanos = dollars.checked_mul(Decimal::from(10_i64.pow(DECIMALS)))?;
        nanos.round_dp_with_strategy(0, RoundingStrategy::MidpointAwayFromZero).to_i64().map(Self)
    }

    /// As [`Self::from_dollars`], for the figures of harnesses and of the catalogue.
    pub fn from_float(dollars: f64) -> Option<Self> {
        i64::from_f64((dollars * 1e9).round()).map(Self)
    }

    pub fn dollars(self) -> Decimal {
        Decimal::new(self.0, DECIMALS).normalize()
    }

    /// To the cent, for people: `$1,234.50`. An amount that would round to nothing is `<$0.01`.
    pub fn rounded(self) -> String {
        let cents = (self.0.unsigned_abs() + 5_000_000) / 10_000_000;
        if cents == 0 && self.0 > 0 {
            return "<$0.01".into();
        }
        let sign = if self.0 < 0 && cents > 0 { "-" } else { "" };
        format!("{sign}${}.{:02}", indicatif::HumanCount(cents / 100), cents % 100)
    }
}

impl fmt::Display for Money {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.dollars().fmt(formatter)
    }
}

impl FromStr for Money {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let dollars = Decimal::from_str(text).ok().and_then(Self::from_dollars);
        dollars.ok_or_else(|| format!("`{text}` is not an amount of dollars such as \"12.50\""))
    }
}

impl Serialize for Money {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Money {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl Add for Money {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Money {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Money {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Neg for Money {
    type Output = Self;

    fn neg(self) -> Self {
        Self::ZERO - self
    }
}

impl Sum for Money {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_survive_their_text_form() {
        for text in ["0", "0.000000001", "12.5", "-3.25", "9000000000"] {
            assert_eq!(text.parse::<Money>().unwrap().to_string(), text);
        }
        assert!("1e30".parse::<Money>().is_err());
        assert_eq!(Money::from_float(f64::NAN), None);
    }

    #[test]
    fn people_see_cents_and_never_a_false_zero() {
        let shown = ["1234.495", "0.004", "0", "-1.5"].map(|text| text.parse::<Money>().unwrap().rounded());
        assert_eq!(shown, ["$1,234.50", "<$0.01", "$0.00", "-$1.50"]);
    }
}
