//! The response for each path.

use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};

use super::{Access, accept};
use crate::daemon::collector::{Form, Handle};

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

pub async fn respond(
    request: Request<Incoming>,
    access: &Access,
    collector: &Handle,
) -> Response<Bytes> {
    let (path, headers) = (request.uri().path(), request.headers());
    // Health checks need no token: an orchestrator sends none, and they reveal no measurement.
    if !matches!(path, "/healthz" | "/readyz") && !access.admits(headers) {
        let refusal = "send the token of --token-file as `Authorization: Bearer TOKEN`\n";
        let refusal = reply(StatusCode::UNAUTHORIZED, PLAIN, refusal);
        return with(refusal, header::WWW_AUTHENTICATE, "Bearer");
    }
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let refusal = reply(StatusCode::METHOD_NOT_ALLOWED, PLAIN, "use GET or HEAD\n");
        return with(refusal, header::ALLOW, "GET, HEAD");
    }
    let fine = |()| reply(StatusCode::OK, PLAIN, "ok\n");
    let answer = match path {
        "/" => Ok(reply(StatusCode::OK, "text/html; charset=utf-8", LANDING)),
        "/healthz" => collector.alive().map(fine),
        "/readyz" => collector.ready().map(fine),
        "/metrics" => metrics(headers, collector).await,
        _ => return reply(StatusCode::NOT_FOUND, PLAIN, "not found; try /metrics\n"),
    };
    // Stale counters would look like an idle host, so a failed collection fails the scrape.
    answer.unwrap_or_else(|reason| reply(StatusCode::SERVICE_UNAVAILABLE, PLAIN, reason + "\n"))
}

async fn metrics(headers: &HeaderMap, collector: &Handle) -> Result<Response<Bytes>, String> {
    let values = |name| {
        headers
            .get_all(name)
            .iter()
            .filter_map(|value| value.to_str().ok())
    };
    let format = accept::choose(values(header::ACCEPT));
    let gzip = accept::takes_gzip(values(header::ACCEPT_ENCODING));
    let body = collector.scrape(Form { format, gzip }).await?;
    let response = reply(StatusCode::OK, format.content_type(), body);
    Ok(match gzip {
        true => with(response, header::CONTENT_ENCODING, "gzip"),
        false => response,
    })
}

fn with(mut response: Response<Bytes>, name: HeaderName, value: &'static str) -> Response<Bytes> {
    response
        .headers_mut()
        .insert(name, HeaderValue::from_static(value));
    response
}

fn reply(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    let response = with(response, header::CONTENT_TYPE, content_type);
    let response = with(response, header::CACHE_CONTROL, "no-store");
    // Process names are untrusted, so a browser must not interpret the response as HTML.
    with(response, header::X_CONTENT_TYPE_OPTIONS, "nosniff")
}
