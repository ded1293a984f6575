//! Adds up what the pages of a batch will take once decoded, and refuses the page that is too much.

use std::sync::{Arc, Mutex};

use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;

use super::weight::Scale;
use crate::lock;

/// Shared by the columns of one decoder.
pub struct Meter {
    /// The rows in each batch.
    pub rows: u64,
    limit: u64,
    leaves: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The weight of each column's latest page, with which the next batch begins.
    current: u64,
    /// The weight of all pages that this batch draws on.
    batch: u64,
    failed_column: Option<String>,
}

impl Meter {
    pub fn new(rows: u64, limit: u64, leaves: usize) -> Self {
        Self {
            rows,
            limit,
            leaves: leaves as u64,
            state: Mutex::default(),
        }
    }

    pub fn begin_batch(&self) {
        let state = &mut *lock(&self.state);
        state.batch = state.current;
    }

    /// The weight of the batch, if it is over the limit.
    pub fn excess(&self) -> Option<u64> {
        Some(lock(&self.state).batch).filter(|&it| it > self.limit)
    }

    pub fn failed_column(&self) -> Option<String> {
        lock(&self.state).failed_column.clone()
    }
}

/// The pages of one column, each of which is charged to a [`Meter`] before it is decoded.
pub struct Metered<P> {
    pages: P,
    scale: Scale,
    meter: Arc<Meter>,
    /// The weight of the latest page.
    current: u64,
}

impl<P: PageReader> Metered<P> {
    pub fn new(pages: P, column: &ColumnChunkMetaData, meter: Arc<Meter>) -> Self {
        Self {
            pages,
            scale: Scale::new(column, meter.limit / 4 / meter.leaves),
            meter,
            current: 0,
        }
    }

    fn charge(&mut self, page: &Page) -> Result<()> {
        let (meter, state) = (&self.meter, &mut *lock(&self.meter.state));
        // Quick upper bounds may use half of the limit, so they never exceed it by themselves.
        let room = (meter.limit / 2).saturating_sub(state.batch);
        let weight = self.scale.weigh(page, meter.rows, room);
        state.batch = state.batch.saturating_add(weight);
        if state.batch > meter.limit {
            return Err(ParquetError::General("the batch is too large".into()));
        }
        state.current = state.current - self.current + weight;
        self.current = weight;
        Ok(())
    }

    /// The decoder's errors do not name the column, so note it.
    fn attempt<T>(&mut self, step: impl FnOnce(&mut P) -> Result<T>) -> Result<T> {
        step(&mut self.pages).inspect_err(|_| {
            let path = self.scale.column.path();
            lock(&self.meter.state).failed_column = path.parts().first().cloned();
        })
    }
}

impl<P: PageReader> PageReader for Metered<P> {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let page = self.attempt(P::get_next_page)?;
        page.map(|page| self.charge(&page).map(|()| page))
            .transpose()
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.attempt(P::peek_next_page)
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.attempt(P::skip_next_page)
    }
}

impl<P: PageReader> Iterator for Metered<P> {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
