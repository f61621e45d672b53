//! Names as people type them.

use crate::protocol::limits::NAME_BYTES;
use crate::server::{Error, Result};

/// `text` with single spaces between its words, or `None` if it has none.
pub fn optional_name(field: &str, text: Option<&str>) -> Result<Option<String>> {
    let name = Vec::from_iter(text.unwrap_or_default().split_whitespace()).join(" ");
    if name.len() > NAME_BYTES {
        return Err(Error::Invalid(format!("`{field}` passes the limit of {NAME_BYTES} bytes")));
    }
    if name.contains(char::is_control) {
        return Err(Error::Invalid(format!("`{field}` holds a control character")));
    }
    Ok(Some(name).filter(|name| !name.is_empty()))
}

pub fn name(field: &str, text: &str) -> Result<String> {
    optional_name(field, Some(text))?.ok_or_else(|| Error::Invalid(format!("`{field}` is empty")))
}
