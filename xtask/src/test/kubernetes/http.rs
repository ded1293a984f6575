//! Requests as a person or a script would make them.

use anyhow::{Context, Result, ensure};

use crate::process::{Run, command};

pub struct Response {
    pub status: u16,
    pub body: String,
}

/// Gives a `token` as a browser does.
pub fn get(url: &str, token: Option<&str>) -> Result<Response> {
    let mut curl = command("curl");
    curl.args([
        "--disable",
        "--silent",
        "--show-error",
        "--globoff",
        "--noproxy",
        "*",
    ])
    .args(["--max-time", "120", "--write-out", "\n%{http_code}"])
    // A pod's address is not in its certificate. Prometheus does verify that, by its name.
    .args(["--insecure", "--url", url]);
    if let Some(token) = token {
        curl.args(["--user", &format!("anyone:{token}")]);
    }
    let text = curl.read_quietly().with_context(|| url.to_owned())?;
    let (body, status) = text.rsplit_once('\n').context("curl gave no status")?;
    Ok(Response {
        status: status.parse()?,
        body: body.to_owned(),
    })
}

/// The body of a page that must be served.
pub fn page(url: &str, token: &str) -> Result<String> {
    let Response { status, body } = get(url, Some(token))?;
    ensure!(status == 200, "{url} answered {status}: {body}");
    Ok(body)
}
