//! The stylesheet, the script and the icon, under addresses that change when they do.

use std::sync::LazyLock;

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::routing::get;
use sha2::{Digest, Sha256};

use crate::server::App;

const ASSETS: [(&str, &str, &str); 3] = [
    ("/assets/dashboard.css", "text/css; charset=utf-8", include_str!("../../../assets/dashboard.css")),
    ("/assets/dashboard.js", "text/javascript; charset=utf-8", include_str!("../../../assets/dashboard.js")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("../../../assets/icon.svg")),
];

pub fn version() -> &'static str {
    static VERSION: LazyLock<String> =
        LazyLock::new(|| hex::encode(&Sha256::digest(ASSETS.map(|(_, _, text)| text).concat())[..6]));
    &VERSION
}

pub fn router() -> Router<App> {
    ASSETS.into_iter().fold(Router::new(), |router, (path, kind, text)| {
        let headers = [(CONTENT_TYPE, kind), (CACHE_CONTROL, "public, max-age=31536000, immutable")];
        router.route(path, get((headers, text)))
    })
}
