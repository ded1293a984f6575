//! What each path answers.

use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};

use super::accept;
use crate::daemon::collector::Handle;

const PLAIN: &str = "text/plain; charset=utf-8";

const LANDING: &str = concat!(
    r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark">
<title>pagestall</title>
<body style="font-family: sans-serif; max-width: 40em; margin: 3em auto">
<h1>pagestall "#,
    env!("CARGO_PKG_VERSION"),
    r#"</h1>
<p>Where this host's threads spend their time, and why they stall.</p>
<ul>
<li><a href="metrics">/metrics</a>: for Prometheus</li>
<li><a href="healthz">/healthz</a>: whether collection is running</li>
<li><a href="readyz">/readyz</a>: whether the last collection succeeded</li>
</ul>
</html>
"#
);

pub async fn respond(request: Request<Incoming>, collector: &Handle) -> Response<Bytes> {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let mut response = reply(StatusCode::METHOD_NOT_ALLOWED, PLAIN, "use GET or HEAD\n");
        let allowed = HeaderValue::from_static("GET, HEAD");
        response.headers_mut().insert(header::ALLOW, allowed);
        return response;
    }
    let fine = |()| (PLAIN, Bytes::from("ok\n"));
    let answer = match request.uri().path() {
        "/" => Ok(("text/html; charset=utf-8", LANDING.into())),
        "/healthz" => collector.alive().map(fine),
        "/readyz" => collector.ready().map(fine),
        "/metrics" => {
            let headers = request.headers().get_all(header::ACCEPT).iter();
            let format = accept::choose(headers.filter_map(|value| value.to_str().ok()));
            let body = collector.scrape(format).await;
            body.map(|body| (format.content_type(), body))
        }
        _ => return reply(StatusCode::NOT_FOUND, PLAIN, "not found; try /metrics\n"),
    };
    match answer {
        Ok((content_type, body)) => reply(StatusCode::OK, content_type, body),
        // Stale counters would read as a host at rest, so a failed collection fails the scrape.
        Err(reason) => reply(StatusCode::SERVICE_UNAVAILABLE, PLAIN, reason + "\n"),
    }
}

fn reply(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    for (name, value) in [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-store"),
        // Names from outside must stay text in a browser too.
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ] {
        let value = HeaderValue::from_static(value);
        response.headers_mut().insert(name, value);
    }
    response
}
