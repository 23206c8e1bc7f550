//! Many houses' gateways as one source, which sends what they would send apart, in the order of time and house.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use flow::{Error, Output, Source, Time};

use crate::{Readings, Rows};

pub(crate) struct Street<R> {
    /// In the order of their names.
    houses: Vec<Rows<R>>,
    /// The time of each house's next row.
    due: BinaryHeap<Reverse<(Time, usize)>>,
    /// The houses that have yet to be asked for it.
    unasked: Vec<usize>,
}

impl<R> Street<R> {
    pub fn new(houses: Vec<Rows<R>>) -> Self {
        Self { unasked: (0..houses.len()).collect(), due: BinaryHeap::new(), houses }
    }
}

impl<R: Readings> Source for Street<R> {
    fn next_time(&mut self, out: &mut Output) -> Result<Time, Error> {
        for house in self.unasked.drain(..) {
            self.due.push(Reverse((self.houses[house].next_time(out)?, house)));
        }
        Ok(self.due.peek().map_or(Time::END, |Reverse((time, _))| *time))
    }

    fn send_next(&mut self, out: &mut Output) -> Result<(), Error> {
        let Some(Reverse((_, house))) = self.due.pop() else { return Ok(()) };
        self.unasked.push(house);
        self.houses[house].send_next(out)
    }

    fn progress(&self) -> f64 {
        self.houses.iter().map(Source::progress).sum::<f64>() / self.houses.len() as f64
    }

    fn figures(&self) -> serde_json::Value {
        crate::rows::figures(self.houses.iter().flat_map(Rows::counts).collect())
    }

    fn position(&self) -> Result<Vec<u8>, Error> {
        Ok(postcard::to_vec(&self.houses.iter().map(Source::position).collect::<Result<Vec<_>, _>>()?)?)
    }

    fn seek(&mut self, position: &[u8]) -> Result<(), Error> {
        let positions: Vec<&[u8]> = postcard::from_bytes(position)?;
        if positions.len() != self.houses.len() {
            return Err(Error::failed("the number of houses has changed since this run began; start a new run"));
        }
        *self = Self::new(std::mem::take(&mut self.houses));
        self.houses.iter_mut().zip(positions).try_for_each(|(house, position)| house.seek(position))
    }
}
