//! The HTTP server. A connection carries one request, and is bounded in time and memory.

mod accept;
mod clients;
mod routes;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::{task, time};

use self::clients::{Client, Clients};
use super::collector::Handle;

const HEAD_BYTES: usize = 16 << 10;
const HEAD_TIME: Duration = Duration::from_secs(5);
const CONNECTION_TIME: Duration = Duration::from_secs(30);

pub async fn serve(listener: TcpListener, collector: Handle) -> Infallible {
    let clients = Arc::new(Clients::new(free_descriptors()));
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                clients.admit(|client| converse(stream, client, collector.clone()));
                // Lets it read its request before a flood of later connections can push it out.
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

async fn converse(stream: TcpStream, client: Client, collector: Handle) {
    let service = service_fn(|request| async {
        client.has_asked();
        let response = routes::respond(request, &collector).await;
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
    // A client's faults are not logged, or it could fill the log.
    _ = time::timeout(CONNECTION_TIME, connection).await;
}
