//! The HTTP server for `/metrics`, the incidents, their reports and the health checks.
//!
//! It runs on a single-threaded runtime apart from the collector, and only handles responses that
//! the collector has finished encoding. So no client can hold up collection.
//!
//! What a client can use is bounded. A connection carries one request, whose headers are limited in
//! size and time, and the whole exchange has a deadline. When connections or unread responses pile
//! up, [`clients`] closes the oldest instead of refusing new ones, so a prompt scraper always gets
//! in.
//!
//! [`access`] says who is trusted, [`routes`] answers each path, and [`accept`] chooses the format.
//! [`reports`] and lists of incidents are made elsewhere, and take [`turns`].

mod accept;
mod access;
mod clients;
mod query;
mod reports;
mod routes;
mod secrets;
mod turns;

use std::convert::Infallible;
use std::ffi::OsString;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::{task, time};
use tokio_rustls::TlsAcceptor;

pub use self::access::Access;
use self::clients::{Client, Clients};
use self::query::ParsePeriod;
use self::reports::Reports;
pub use self::reports::{
    COMMAND as REPORT_COMMAND, Format as ReportFormat, MEMORY as REPORT_MEMORY,
};
use self::routes::Routes;
use self::turns::Turns;
use super::Address;
use super::collector::Handle;
use super::incidents::Board;
use super::record::Counts;

const HEAD_BYTES: usize = 16 << 10;
const HEAD_TIME: Duration = Duration::from_secs(5);
const CONNECTION_TIME: Duration = Duration::from_secs(30);

/// Where and to whom the daemon serves.
pub struct Site {
    pub listener: std::net::TcpListener,
    pub access: Access,
    pub address: Address,
    pub parse_period: ParsePeriod,
    /// Extra flags for the command that makes a report.
    pub report_flags: Vec<OsString>,
}

/// The status and the reason with which a request is not answered.
struct Refusal(StatusCode, String);

impl Refusal {
    fn bad(why: String) -> Self {
        Self(StatusCode::BAD_REQUEST, why)
    }

    fn unavailable(why: String) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, why)
    }
}

/// Serves until it is dropped.
pub async fn serve(
    site: Site,
    collector: Handle,
    board: Arc<Board>,
    record: Option<Arc<Counts>>,
) -> std::io::Result<Infallible> {
    site.listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(site.listener)?;
    let routes = Arc::new(Routes {
        access: site.access,
        address: site.address,
        collector,
        board,
        reports: Reports::new(record, site.report_flags),
        parse_period: site.parse_period,
        turns: Turns::new(16),
    });
    let clients = Arc::new(Clients::new(free_descriptors()));
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                clients.admit(|client| serve_client(stream, peer.ip(), client, routes.clone()));
                // Let the new task read its request before a flood of later connections can
                // displace it.
                task::yield_now().await;
            }
            // Most likely out of descriptors.
            Err(_) => {
                clients.drop_one();
                time::sleep(Duration::from_millis(2)).await;
            }
        }
    }
}

fn free_descriptors() -> usize {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let open = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
    (limit as usize).saturating_sub(open)
}

async fn serve_client(mut stream: TcpStream, peer: IpAddr, client: Client, routes: Arc<Routes>) {
    const HANDSHAKE: u8 = 22;
    const NOT_TLS: &[u8] = b"HTTP/1.0 400 Bad Request\r\n\r\nthis port speaks TLS: use https://\n";
    let Some(config) = routes.access.tls() else {
        return serve_request(stream, peer, client, &routes).await;
    };
    let handshake = async {
        let mut first = [0];
        stream.peek(&mut first).await.ok()?;
        if first != [HANDSHAKE] {
            // Read the request first: closing with unread bytes would reset the connection before
            // the client sees the answer.
            _ = stream.try_read(&mut [0; 4096]);
            _ = stream.write_all(NOT_TLS).await;
            return None;
        }
        let acceptor = TlsAcceptor::from(config);
        let accepted = acceptor.accept_with(stream, |it| it.set_buffer_limit(Some(HEAD_BYTES)));
        accepted.await.ok()
    };
    if let Ok(Some(stream)) = time::timeout(HEAD_TIME, handshake).await {
        serve_request(stream, peer, client, &routes).await;
    }
}

async fn serve_request(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: IpAddr,
    client: Client,
    routes: &Routes,
) {
    let service = service_fn(|request| async {
        client.has_asked();
        let response = routes.respond(request, peer).await;
        client.holds(response.body());
        Ok::<_, Infallible>(response.map(http_body_util::Full::new))
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIME)
        .max_buf_size(HEAD_BYTES)
        .keep_alive(false)
        .half_close(true)
        // Otherwise each connection may copy the response that it shares with others.
        .writev(true)
        .serve_connection(TokioIo::new(stream), service);
    // A client's errors are not logged, since it could then fill the log.
    _ = time::timeout(CONNECTION_TIME, connection).await;
}
