//! Checks on what admins type.

use jiff::civil::{Date, date};

use crate::protocol::Money;
use crate::protocol::limits::NAME_BYTES;
use crate::server::{Error, Result};

pub const FIRST_DAY: Date = date(1970, 1, 1);
pub const LAST_DAY: Date = date(2999, 12, 31);
/// For a rate or a fee. Far above any real one, and low enough that sums stay within range.
const MOST_DOLLARS: i64 = 100_000;

/// Trims it.
pub fn name(field: &str, text: &mut String) -> Result<()> {
    *text = text.trim().into();
    if text.is_empty() || text.len() > NAME_BYTES || text.contains(char::is_control) {
        return Err(Error::Invalid(format!(
            "`{field}` must be 1 to {NAME_BYTES} bytes, without control characters"
        )));
    }
    Ok(())
}

pub fn optional_name(field: &str, text: &mut Option<String>) -> Result<()> {
    text.as_mut().map_or(Ok(()), |text| name(field, text))
}

pub fn amount(field: &str, amount: Money) -> Result<()> {
    if amount < Money::ZERO || amount.dollars() > MOST_DOLLARS.into() {
        return Err(Error::Invalid(format!(
            "`{field}` must be from 0 to {MOST_DOLLARS} dollars, not {amount}"
        )));
    }
    Ok(())
}

pub fn period(since: Date, until: Option<Date>) -> Result<()> {
    if let Some(day) = until.into_iter().chain([since]).find(|day| !(FIRST_DAY..=LAST_DAY).contains(day)) {
        return Err(Error::Invalid(format!("{day} is not a day from {FIRST_DAY} to {LAST_DAY}")));
    }
    if until.is_some_and(|until| until <= since) {
        return Err(Error::invalid(
            "`until` must be after `since`: it is the first day that is not included",
        ));
    }
    Ok(())
}
