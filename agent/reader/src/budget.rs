//! A hard limit on bytes in flight: first come, first served.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::arena::PAGE;

pub type Grant = OwnedSemaphorePermit;

#[derive(Clone)]
pub struct Budget {
    free: Arc<Semaphore>,
    pages: usize,
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        let pages = bytes.div_ceil(PAGE);
        Self {
            free: Arc::new(Semaphore::new(pages)),
            pages,
        }
    }

    /// Waits for a grant of `bytes`. A request above the limit takes the whole limit, and so runs
    /// alone.
    pub async fn take(&self, bytes: usize) -> Grant {
        let pages = bytes.div_ceil(PAGE).min(self.pages) as u32;
        let grant = self.free.clone().acquire_many_owned(pages).await;
        grant.expect("it is never closed")
    }
}
