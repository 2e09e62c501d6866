//! The web console: static files, compiled into the binary.

use axum::Router;
use axum::http::header;
use axum::routing::{MethodRouter, get};

use crate::app::App;

/// Only our own files run or load, so text that slipped into a page as markup could still do nothing.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

macro_rules! files {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("../../console/", $name)))),*] };
}

const FILES: &[(&str, &str)] = &files![
    "api.js",
    "catalog.js",
    "decisions.js",
    "dom.js",
    "examples.js",
    "format.js",
    "icon.svg",
    "main.js",
    "pages/clusters.js",
    "pages/documents.js",
    "pages/load.js",
    "pages/query.js",
    "pages/relations.js",
    "pages/review.js",
    "pages/views.js",
    "parts/answer.js",
    "parts/bar.js",
    "parts/editor.js",
    "parts/histogram.js",
    "parts/inspector.js",
    "parts/messages.js",
    "parts/moves.js",
    "parts/subject.js",
    "parts/task.js",
    "parts/training.js",
    "parts/unsaved.js",
    "parts/why.js",
    "script.js",
    "styles/answers.css",
    "styles/base.css",
    "styles/pages.css",
    "theme.js",
    "vendor/codejar.js",
    "vendor/prism-core.min.js",
    "vendor/prism-sql.min.js",
    "writes.js",
];

pub fn routes() -> Router<App> {
    let page = Router::new().route("/", file("index.html", include_str!("../../console/index.html")));
    FILES.iter().fold(page, |router, (name, content)| router.route(&format!("/console/{name}"), file(name, content)))
}

fn file(name: &str, content: &'static str) -> MethodRouter<App> {
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    get((headers, content))
}
