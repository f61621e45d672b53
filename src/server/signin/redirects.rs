use crate::server::App;

pub fn router() -> axum::Router<App> {
    axum::Router::new()
}

/// `next` if it is a path on this server, else `/`.
pub fn local_path(next: &str) -> &str {
    // Browsers read a backslash as a slash, and skip tabs and line ends.
    let is_plain = next.len() <= 2_000 && next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_plain && next.starts_with('/') && !next.starts_with("//") { next } else { "/" }
}
