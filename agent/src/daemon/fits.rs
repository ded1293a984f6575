//! The last minutes' turnover of each cache, since a large one shows its size only slowly.

use std::collections::VecDeque;

use crate::model::{SECOND_NS, Window};

const SLICE_NS: u64 = 30 * SECOND_NS;
const SLICES: usize = 10;

#[derive(Default)]
pub struct Fits(VecDeque<Window>);

impl Fits {
    pub fn add(&mut self, window: &Window) {
        let window = Window {
            duration_ns: window.duration_ns,
            turnover: window.turnover.clone(),
            ..Window::default()
        };
        match self.0.back_mut() {
            Some(slice) if slice.duration_ns < SLICE_NS => slice.absorb(&window),
            _ => self.0.push_back(window),
        }
        if self.0.len() > SLICES {
            self.0.pop_front();
        }
    }

    /// It has nothing but turnover.
    pub fn sum(&self) -> Window {
        let mut sum = Window::default();
        self.0.iter().for_each(|slice| sum.absorb(slice));
        sum
    }
}
