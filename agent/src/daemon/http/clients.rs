//! Tracks the open connections. When there are too many, or their unread responses take too much
//! memory, the oldest are closed, so that a prompt client always gets in.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hyper::body::Bytes;
use tokio::task::AbortHandle;

const CONNECTIONS: usize = 128;
/// File descriptors that are reserved for the collector.
const RESERVE: usize = 32;
/// The memory that unread responses may hold, not counting the two newest.
const BACKLOG_BYTES: usize = 8 << 20;

struct Connection {
    task: AbortHandle,
    asked: bool,
    response: Bytes,
}

/// The connections in order of arrival. This relies on a single-threaded runtime, where a new task
/// cannot run before `admit` has registered it.
pub struct Clients {
    table: Mutex<Table>,
    capacity: usize,
}

#[derive(Default)]
struct Table {
    open: BTreeMap<u64, Connection>,
    arrivals: u64,
}

impl Table {
    fn close(&mut self, id: u64) {
        if let Some(connection) = self.open.remove(&id) {
            connection.task.abort();
        }
    }
}

impl Clients {
    pub fn new(free_descriptors: usize) -> Self {
        Self {
            table: Mutex::default(),
            capacity: (free_descriptors.saturating_sub(RESERVE)).clamp(2, CONNECTIONS),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn admit<F>(self: &Arc<Self>, serve_request: impl FnOnce(Client) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        if self.lock().open.len() >= self.capacity {
            self.drop_one();
        }
        let id = self.lock().arrivals;
        let clients = self.clone();
        let connection = Connection {
            task: tokio::spawn(serve_request(Client { id, clients })).abort_handle(),
            asked: false,
            response: Bytes::new(),
        };
        let mut table = self.lock();
        table.arrivals += 1;
        table.open.insert(id, connection);
    }

    /// Closes a connection from the older half that has sent no request, or else the oldest. Those
    /// in the newer half may simply not have had time to send one.
    pub fn drop_one(&self) {
        let mut table = self.lock();
        let older = table.open.iter().take(table.open.len().div_ceil(2));
        if let Some((&id, _)) = older.min_by_key(|(_, connection)| connection.asked) {
            table.close(id);
        }
    }
}

/// One connection's entry, removed when it is dropped.
pub struct Client {
    id: u64,
    clients: Arc<Clients>,
}

impl Client {
    pub fn has_asked(&self) {
        if let Some(connection) = self.clients.lock().open.get_mut(&self.id) {
            connection.asked = true;
        }
    }

    /// Notes the response that this client is about to read, and closes the clients that have left
    /// too many older ones unread.
    pub fn holds(&self, response: &Bytes) {
        // A small response fits in the socket's buffer at once.
        if response.len() < 4096 {
            return;
        }
        let mut table = self.clients.lock();
        if let Some(connection) = table.open.get_mut(&self.id) {
            connection.response = response.clone();
        }
        let mut kept = vec![response.as_ptr()];
        let mut backlog = 0;
        let mut laggards = Vec::new();
        for (id, Connection { response, .. }) in table.open.iter().rev() {
            if response.is_empty() || kept.contains(&response.as_ptr()) {
                continue;
            }
            backlog += if kept.len() < 2 { 0 } else { response.len() };
            if backlog > BACKLOG_BYTES {
                laggards.push(*id);
            } else {
                kept.push(response.as_ptr());
            }
        }
        laggards.into_iter().for_each(|id| table.close(id));
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.clients.lock().open.remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    /// Admits a client that gets `response`, if any, and then never finishes.
    async fn stuck(clients: &Arc<Clients>, response: Option<Bytes>) {
        clients.admit(|client| async move {
            if let Some(response) = response {
                client.has_asked();
                client.holds(&response);
            }
            pending::<()>().await;
        });
        tokio::task::yield_now().await;
    }

    fn open(clients: &Clients) -> Vec<u64> {
        clients.lock().open.keys().copied().collect()
    }

    #[tokio::test]
    async fn silent_clients_go_before_one_that_has_asked() {
        let clients = Arc::new(Clients::new(1024));
        stuck(&clients, Some(Bytes::from("ok"))).await;
        for _ in 0..1000 {
            stuck(&clients, None).await;
        }
        let open = open(&clients);
        assert_eq!((open.len(), open[0], open[1]), (CONNECTIONS, 0, 874));
    }

    #[tokio::test]
    async fn unread_responses_are_bounded_and_a_shared_one_counts_once() {
        let clients = Arc::new(Clients::new(1024));
        for _ in 0..10 {
            let response = Bytes::from(vec![0; BACKLOG_BYTES]);
            stuck(&clients, Some(response.clone())).await;
            stuck(&clients, Some(response)).await;
        }
        assert_eq!(open(&clients), Vec::from_iter(14..20));
    }
}
