pub fn router() -> axum::Router<super::App> {
    axum::Router::new()
}
