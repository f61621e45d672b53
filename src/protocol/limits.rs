//! Limits on a batch, which the server enforces and the uploader stays within.

/// A request body, both as sent and after decompression.
pub const BODY_BYTES: usize = 16 << 20;
/// Requests in a batch, and likewise sessions.
pub const BATCH_ROWS: usize = 10_000;
/// Definitions in a device's inventory.
pub const DEFINITIONS: usize = 20_000;
/// Any id or name, in bytes.
pub const NAME_BYTES: usize = 256;
/// Distinct components that one request calls.
pub const CALLS_PER_REQUEST: usize = 256;
/// One token bucket of one request.
pub const TOKENS: u64 = 2_000_000_000;

/// `name` without control characters, cut to [`NAME_BYTES`].
pub fn fit_name(name: &str) -> String {
    let mut fitted = name.into();
    fit(&mut fitted);
    fitted
}

/// As [`fit_name`], in place.
pub fn fit(name: &mut String) {
    // Without an early exit, so that many bytes are looked at at once.
    if !name.bytes().fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~')) {
        name.retain(|character| !character.is_control());
    }
    name.truncate(name.floor_char_boundary(NAME_BYTES));
}
