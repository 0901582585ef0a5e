//! The style sheet, the script and the icon, which are in the binary.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use axum::http::header;
use axum::response::IntoResponse;

const STYLE: &str = concat!(
    include_str!("../../../assets/base.css"),
    include_str!("../../../assets/controls.css"),
    include_str!("../../../assets/pages.css"),
);
const SCRIPT: &str = include_str!("../../../assets/dashboard.js");
const ICON: &str = include_str!("../../../assets/icon.svg");

/// It is in their URLs, so that a browser may keep them for good.
pub(super) static VERSION: LazyLock<u64> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    (STYLE, SCRIPT, ICON).hash(&mut hasher);
    hasher.finish()
});

fn asset(media_type: &'static str, text: &'static str) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, media_type), (header::CACHE_CONTROL, "private, max-age=31536000, immutable")], text)
}

pub(super) async fn style() -> impl IntoResponse {
    asset("text/css; charset=utf-8", STYLE)
}

pub(super) async fn script() -> impl IntoResponse {
    asset("text/javascript; charset=utf-8", SCRIPT)
}

pub(super) async fn icon() -> impl IntoResponse {
    asset("image/svg+xml", ICON)
}
