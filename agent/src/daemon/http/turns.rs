//! Lets costly requests take turns, and refuses them once a few are waiting.

use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::Refusal;

/// With the time of a report, this fits in that of a connection.
const LONGEST_WAIT: Duration = Duration::from_secs(8);

pub struct Turns {
    waiting: Semaphore,
    running: Arc<Semaphore>,
}

impl Turns {
    pub fn new(most_waiting: usize) -> Self {
        Self {
            waiting: Semaphore::new(most_waiting),
            running: Arc::new(Semaphore::new(1)),
        }
    }

    /// The turn lasts until the result is dropped.
    pub async fn wait(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        let turn = async {
            let _place = self.waiting.try_acquire().ok()?;
            timeout(LONGEST_WAIT, self.running.clone().acquire_owned())
                .await
                .ok()?
                .ok()
        };
        let why = "too many such requests are under way; try again in a few seconds";
        turn.await
            .ok_or_else(|| Refusal(StatusCode::TOO_MANY_REQUESTS, why.into()))
    }
}
