pub fn router(_: &super::App) -> axum::Router<super::App> {
    axum::Router::new()
}
