//! The response for each path.

use std::net::IpAddr;
use std::sync::Arc;

use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use pagestall_view::json;
use serde_json::json;

use super::access::Standing;
use super::query::{ParsePeriod, Query};
use super::reports::{self, Reports};
use super::turns::Turns;
use super::{Access, Refusal, accept};
use crate::daemon::Address;
use crate::daemon::collector::{Form, Handle};
use crate::daemon::incidents::Board;

pub const PLAIN: &str = "text/plain; charset=utf-8";
pub const HTML: &str = "text/html; charset=utf-8";
pub const JSON: &str = "application/json";
/// The pages are self-contained, so even a name that slipped through as markup could send nothing away.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub struct Routes {
    pub access: Access,
    pub address: Address,
    pub collector: Handle,
    pub board: Arc<Board>,
    pub reports: Reports,
    pub parse_period: ParsePeriod,
    /// For the lists of incidents.
    pub turns: Turns,
}

type Answer = Result<Response<Bytes>, Refusal>;

impl Routes {
    pub async fn respond(&self, request: Request<Incoming>, peer: IpAddr) -> Response<Bytes> {
        let Refusal(status, why) = match self.answer(&request, peer).await {
            Ok(response) => return response,
            Err(refusal) => refusal,
        };
        let response = reply(status, PLAIN, why + "\n");
        match status {
            StatusCode::UNAUTHORIZED => {
                let response = with(response, header::WWW_AUTHENTICATE, "Bearer");
                with(
                    response,
                    header::WWW_AUTHENTICATE,
                    r#"Basic realm="pagestall: the token is the password""#,
                )
            }
            StatusCode::METHOD_NOT_ALLOWED => with(response, header::ALLOW, "GET, HEAD"),
            StatusCode::TOO_MANY_REQUESTS => with(response, header::RETRY_AFTER, "5"),
            _ => response,
        }
    }

    async fn answer(&self, request: &Request<Incoming>, peer: IpAddr) -> Answer {
        let (path, query, headers) = (
            request.uri().path(),
            request.uri().query(),
            request.headers(),
        );
        let standing = self.access.standing(peer, headers, &self.address);
        self.admit(standing, path)?;
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return Err(Refusal(
                StatusCode::METHOD_NOT_ALLOWED,
                "use GET or HEAD".into(),
            ));
        }
        let health = |it: Result<(), String>| {
            it.map(|()| reply(StatusCode::OK, PLAIN, "ok\n"))
                .map_err(Refusal::unavailable)
        };
        match path {
            "/" => self.list(HTML, |board| Ok(board.page()?.into())).await,
            "/incidents" => self.incidents(query).await,
            "/report" => self.report(query).await,
            "/healthz" => health(self.collector.alive()),
            "/readyz" => health(self.collector.ready()),
            "/metrics" => self.metrics(headers, standing == Standing::Trusted).await,
            _ => Err(Refusal(
                StatusCode::NOT_FOUND,
                "not found; try / or /metrics".into(),
            )),
        }
    }

    fn admit(&self, standing: Standing, path: &str) -> Result<(), Refusal> {
        let (status, why) = match (standing, path) {
            // An orchestrator sends no token, and these reveal no measurement.
            (Standing::Trusted, _) | (_, "/healthz" | "/readyz") => return Ok(()),
            (_, "/metrics") if self.access.has_public_metrics => return Ok(()),
            // A local scraper or proxy may know this host by any name.
            (Standing::Misdirected, "/metrics") => return Ok(()),
            (Standing::Unknown, _) => (
                StatusCode::UNAUTHORIZED,
                "send the token of --token-file as `Authorization: Bearer TOKEN`, or in a browser as the password",
            ),
            (Standing::Remote, _) => (
                StatusCode::FORBIDDEN,
                "other hosts need a token; start the daemon with --token-file, or with --public-metrics to open /metrics alone",
            ),
            (Standing::Misdirected, _) => (
                StatusCode::FORBIDDEN,
                "without a token, ask for localhost or an IP address, or give this name to the daemon's --url",
            ),
        };
        Err(Refusal(status, why.into()))
    }

    async fn metrics(&self, headers: &HeaderMap, has_subjects: bool) -> Answer {
        let values = |name| {
            headers
                .get_all(name)
                .iter()
                .filter_map(|value| value.to_str().ok())
        };
        let format = accept::choose(values(header::ACCEPT));
        let gzip = accept::takes_gzip(values(header::ACCEPT_ENCODING));
        let scrape = self.collector.scrape(Form {
            format,
            gzip,
            has_subjects,
        });
        // Stale counters would look like an idle host, so a failed collection fails the scrape.
        let body = scrape.await.map_err(Refusal::unavailable)?;
        let response = reply(StatusCode::OK, format.content_type(), body);
        Ok(match gzip {
            true => with(response, header::CONTENT_ENCODING, "gzip"),
            false => response,
        })
    }

    async fn incidents(&self, query: Option<&str>) -> Answer {
        let query = Query::parse(query, &["from", "to"]).map_err(Refusal::bad)?;
        let span = query.period(self.parse_period).map_err(Refusal::bad)?;
        let list = move |board: &Board| {
            let all = Vec::from_iter(board.during(span).iter().map(|it| board.json(it)));
            Ok(json::line(&json!({"incidents": all})))
        };
        self.list(JSON, list).await
    }

    /// Lays the incidents out on another thread, since this one serves the scrapes too.
    async fn list(
        &self,
        content_type: &'static str,
        lay_out: impl FnOnce(&Board) -> anyhow::Result<Vec<u8>> + Send + 'static,
    ) -> Answer {
        let (turn, board) = (self.turns.wait().await?, self.board.clone());
        let body = tokio::task::spawn_blocking(move || (lay_out(&board), drop(turn)).0).await;
        let body = body.map_err(anyhow::Error::from).flatten();
        let body = body.map_err(|error| Refusal::unavailable(format!("{error:#}")))?;
        Ok(reply(StatusCode::OK, content_type, body))
    }

    async fn report(&self, query: Option<&str>) -> Answer {
        let keys = [&["from", "to", "format"][..], &reports::FILTERS].concat();
        let query = Query::parse(query, &keys).map_err(Refusal::bad)?;
        let span = query.period(self.parse_period).map_err(Refusal::bad)?;
        let (format, body) = self.reports.make(span, &query).await?;
        let response = reply(StatusCode::OK, format.content_type(), body);
        Ok(match format {
            reports::Format::Pprof => with(
                response,
                header::CONTENT_DISPOSITION,
                "attachment; filename=pagestall.pb.gz",
            ),
            _ => response,
        })
    }
}

fn with(mut response: Response<Bytes>, name: HeaderName, value: &'static str) -> Response<Bytes> {
    response
        .headers_mut()
        .append(name, HeaderValue::from_static(value));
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
    let response = with(response, header::CONTENT_SECURITY_POLICY, POLICY);
    // Process names are untrusted, so a browser must not interpret the response as HTML.
    with(response, header::X_CONTENT_TYPE_OPTIONS, "nosniff")
}
