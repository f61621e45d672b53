//! Numbers as spreadsheets spell them. What `1,234` means is decided by the cells around it.

use std::str::FromStr;

use anyhow::{Result, bail};
use rust_decimal::Decimal;

use super::Sheet;

/// What stands between a number's whole part and its fraction. The other mark groups thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DecimalMark {
    Point,
    Comma,
}

impl DecimalMark {
    /// Reads `1234.5`, `1,234.50`, `1 234,5`, `$0.02`, `0,02 USD` or `1.2E+03`.
    pub fn parse(self, cell: &str) -> Option<Decimal> {
        let (point, group) = match self {
            Self::Point => ('.', ','),
            Self::Comma => (',', '.'),
        };
        let cell = cell.replace("US$", "").replace("USD", "").replace('$', "").replace('−', "-");
        let (sign, digits) = cell.trim().strip_prefix('-').map_or(("", cell.trim()), |digits| ("-", digits));
        let (mantissa, exponent) = digits.split_once(['e', 'E']).unwrap_or((digits, ""));
        let (whole, fraction) = mantissa.split_once(point).unwrap_or((mantissa, ""));

        let groups: Vec<_> = whole.split([group, ' ', '\u{a0}', '\u{202f}', '\'', '’']).collect();
        let is_well_grouped = match groups.as_slice() {
            // Groups of two in the middle are India's lakhs and crores.
            [first, middle @ .., last] => {
                (1..=3).contains(&first.len())
                    && !first.starts_with('0')
                    && middle.iter().all(|digits| (2..=3).contains(&digits.len()))
                    && last.len() == 3
            }
            _ => true,
        };
        let whole = groups.concat();
        let digits = || whole.bytes().chain(fraction.bytes());
        if !is_well_grouped || digits().next().is_none() || !digits().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let plain = format!("{sign}0{whole}.{fraction}0");
        match exponent {
            "" => Decimal::from_str(&plain).ok(),
            _ => Decimal::from_scientific(&format!("{plain}e{exponent}")).ok(),
        }
    }

    /// Reads a count: a number that is whole and not negative.
    pub fn parse_count(self, cell: &str) -> Option<u64> {
        self.parse(cell).filter(Decimal::is_integer)?.try_into().ok()
    }
}

impl Sheet {
    /// The mark used by these columns of amounts. Cells that are no numbers have no say.
    pub fn decimal_mark(&self, columns: &[&str]) -> Result<DecimalMark> {
        self.decide_mark(columns, DecimalMark::parse)
    }

    /// The mark used by these columns of counts, in which `1.234` can only be over a thousand.
    pub fn decimal_mark_of_counts(&self, columns: &[&str]) -> Result<DecimalMark> {
        self.decide_mark(columns, DecimalMark::parse_count)
    }

    fn decide_mark<T: PartialEq>(
        &self,
        columns: &[&str],
        parse: fn(DecimalMark, &str) -> Option<T>,
    ) -> Result<DecimalMark> {
        let (mut point, mut comma, mut either) = (None, None, None);
        for (line, cell) in columns.iter().flat_map(|column| self.cells(column)) {
            let witness = match (parse(DecimalMark::Point, cell), parse(DecimalMark::Comma, cell)) {
                (Some(_), None) => &mut point,
                (None, Some(_)) => &mut comma,
                (Some(one), Some(other)) if one != other => &mut either,
                _ => continue,
            };
            witness.get_or_insert((line, cell));
        }
        match (point, comma, either) {
            (Some((line, cell)), Some((other_line, other)), _) => bail!(
                "line {line} has `{cell}` and line {other_line} has `{other}`; use points and commas in one way"
            ),
            (None, None, Some((line, cell))) => {
                bail!("line {line}: the mark in `{cell}` may start a fraction or group thousands")
            }
            (None, Some(_), _) => Ok(DecimalMark::Comma),
            (_, None, _) => Ok(DecimalMark::Point),
        }
    }
}
