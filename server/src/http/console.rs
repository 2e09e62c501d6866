//! The web console: static files, compiled into the binary.

use axum::Router;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use marginalia_base::{Code, Error};

use super::error::Refusal;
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
    "lessons.js",
    "main.js",
    "members.js",
    "pages/clusters.js",
    "pages/documents.js",
    "pages/history.js",
    "pages/load.js",
    "pages/models.js",
    "pages/query.js",
    "pages/relations.js",
    "pages/results.js",
    "pages/review.js",
    "pages/views.js",
    "parts/answer.js",
    "parts/audit.js",
    "parts/bar.js",
    "parts/context.js",
    "parts/editor.js",
    "parts/finder.js",
    "parts/histogram.js",
    "parts/inspector.js",
    "parts/interval.js",
    "parts/messages.js",
    "parts/moves.js",
    "parts/paging.js",
    "parts/prose.js",
    "parts/queue.js",
    "parts/records.js",
    "parts/result.js",
    "parts/step.js",
    "parts/subject.js",
    "parts/task.js",
    "parts/undo.js",
    "parts/unsaved.js",
    "parts/why.js",
    "questions.js",
    "recipes/all.js",
    "recipes/common.js",
    "recipes/names.js",
    "recipes/relations.js",
    "recipes/rows.js",
    "relay.js",
    "script.js",
    "stores.js",
    "styles/answers.css",
    "styles/base.css",
    "styles/pages.css",
    "tags.js",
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

pub fn is_browser(headers: &HeaderMap) -> bool {
    headers.get(header::ACCEPT).is_some_and(|accepted| accepted.as_bytes().starts_with(b"text/html"))
}

/// What a person sees in place of the console.
pub fn refusal(error: Error) -> Response {
    let Refusal(status, error) = error.into();
    let advice = match error.code {
        Code::INVALID_PASSWORD => "Reload this page to log in, as the user \"owner\" or \"reader\".",
        _ => error.hint.as_deref().unwrap_or_default(),
    };
    (status, format!("Marginalia did not let you in: {}.\n\n{advice}\n", error.message)).into_response()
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
