//! The page, which `viewer/build.js` bundles: served, or as one file that holds a summary.

use axum::{Router, http::header, response::Html, routing::get};
use commtrace_analyzer::page::Summary;

const SCRIPT: &str = include_str!("../../../viewer/dist/app.js");
const STYLE: &str = include_str!("../../../viewer/dist/app.css");

fn document(head: &str, body: &str) -> String {
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n<meta name=\"viewport\" content=\"width=device-width\">\n\
         <title>commtrace</title>\n<link rel=\"icon\" href=\"data:,\">\n{head}\n<body>\n\
         <noscript>This page needs JavaScript. <code>commtrace report</code> prints its summary as text.</noscript>\n{body}\n"
    )
}

pub fn routes() -> Router {
    let index =
        || async { Html(document("<link rel=\"stylesheet\" href=\"app.css\">", "<script src=\"app.js\"></script>")) };
    Router::new()
        .route("/", get(index))
        .route("/app.js", get(|| async { ([(header::CONTENT_TYPE, "text/javascript; charset=utf-8")], SCRIPT) }))
        .route("/app.css", get(|| async { ([(header::CONTENT_TYPE, "text/css; charset=utf-8")], STYLE) }))
}

pub fn standalone(summary: &Summary) -> serde_json::Result<String> {
    // Only a `<` can end the element early, and in JSON it occurs only inside strings.
    let data = serde_json::to_string(summary)?.replace('<', "\\u003c");
    let policy = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:";
    Ok(document(
        &format!("<meta http-equiv=\"Content-Security-Policy\" content=\"{policy}\">\n<style>{STYLE}</style>"),
        &format!("<script type=\"application/json\" id=\"summary\">{data}</script>\n<script>{SCRIPT}</script>"),
    ))
}
