//! CSV files as people and spreadsheets save them.

mod dates;
mod numbers;
mod sheet;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

pub use dates::{DateOrder, Moment};
pub use numbers::DecimalMark;
pub use sheet::{Column, LARGEST_FILE, Row, Sheet};

/// Text for a CSV cell, such that a spreadsheet shows it instead of running it as a formula.
///
/// Not for numbers, whose minus sign must stay a sign.
pub fn text_cell(text: &str) -> Cow<'_, str> {
    // Spreadsheets skip leading blanks, and East Asian editions accept the full-width signs.
    const FORMULA_SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    if text.starts_with(['\t', '\r', '\n']) || text.trim_start().starts_with(FORMULA_SIGNS) {
        Cow::Owned(format!("'{text}"))
    } else {
        Cow::Borrowed(text)
    }
}
