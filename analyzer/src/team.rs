//! The processes that share an analysis, and what they tell each other. All must make the same calls here, in the same
//! order, from one thread. A team of one copies and encodes nothing.

use std::{ops::Range, sync::Arc};

use serde::{Serialize, de::DeserializeOwned};

use crate::error::Error;

/// The transport between workers. If it fails, it ends them all.
pub trait Network: Send + Sync {
    /// This worker's number, and how many there are.
    fn place(&self) -> (usize, usize);
    /// Takes bytes for each worker, and returns those from each.
    fn all_to_all(&self, outgoing: &[&[u8]]) -> Vec<Vec<u8>>;
}

#[derive(Clone, Default)]
pub struct Team(Option<Arc<dyn Network>>);

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).unwrap_or_else(|error| panic!("cannot encode a message to another worker: {error}"))
}

fn decode<T: DeserializeOwned>(bytes: Vec<u8>) -> T {
    postcard::from_bytes(&bytes).expect("all workers run the same build of commtrace")
}

impl Team {
    pub fn over(network: Arc<dyn Network>) -> Self {
        Self(Some(network))
    }

    pub fn worker(&self) -> usize {
        self.0.as_ref().map_or(0, |network| network.place().0)
    }

    pub fn size(&self) -> usize {
        self.0.as_ref().map_or(1, |network| network.place().1)
    }

    pub fn is_first(&self) -> bool {
        self.worker() == 0
    }

    /// A worker's part of so many things. The parts follow each other in the workers' order.
    pub(crate) fn share_of(&self, worker: usize, count: usize) -> Range<usize> {
        count * worker / self.size()..count * (worker + 1) / self.size()
    }

    pub(crate) fn share(&self, count: usize) -> Range<usize> {
        self.share_of(self.worker(), count)
    }

    /// What the others sent, in their order.
    fn swap<'a>(&self, for_worker: &dyn Fn(usize) -> &'a [u8]) -> Vec<Vec<u8>> {
        let Some(network) = &self.0 else { return Vec::new() };
        let outgoing = (0..self.size()).map(|worker| if worker == self.worker() { &[] } else { for_worker(worker) });
        let mut incoming = network.all_to_all(&outgoing.collect::<Vec<_>>());
        incoming.remove(self.worker());
        incoming
    }

    /// Gives each other worker something of its own. Returns what they gave, in their order.
    pub(crate) fn alltoall<T: Serialize, U: DeserializeOwned>(&self, for_worker: impl Fn(usize) -> T) -> Vec<U> {
        let part = |worker| if worker == self.worker() { Vec::new() } else { encode(&for_worker(worker)) };
        let parts: Vec<_> = (0..self.size()).map(part).collect();
        self.swap(&|worker| &parts[worker]).into_iter().map(decode).collect()
    }

    /// Every worker's value, in their order.
    pub(crate) fn allgather<T: Serialize + DeserializeOwned>(&self, own: T) -> Vec<T> {
        let bytes = if self.size() > 1 { encode(&own) } else { Vec::new() };
        let mut all: Vec<_> = self.swap(&|_| &bytes).into_iter().map(decode).collect();
        all.insert(self.worker(), own);
        all
    }

    /// As [`Self::allgather`], but only the first worker gets them.
    pub(crate) fn gather<T: Serialize + DeserializeOwned>(&self, own: T) -> Option<Vec<T>> {
        if self.is_first() {
            return Some([own].into_iter().chain(self.swap(&|_| &[]).into_iter().map(decode)).collect());
        }
        let bytes = encode(&own);
        self.swap(&|worker| if worker == 0 { &bytes } else { &[] });
        None
    }

    /// What the first worker alone finds out.
    pub(crate) fn broadcast<T: Serialize + DeserializeOwned>(
        &self,
        lead: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let own = self.agree(self.is_first().then(lead).transpose())?;
        Ok(self.allgather(own).swap_remove(0).expect("the first worker has led"))
    }

    /// Makes one worker's error that of all, so that none is left waiting.
    pub(crate) fn agree<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        let errors = self.allgather(result.as_ref().err().map(Error::to_string));
        match errors.into_iter().enumerate().find_map(|(worker, error)| Some((worker, error?))) {
            Some((worker, error)) if worker != self.worker() => Err(Error::OfWorker(worker, error)),
            _ => result,
        }
    }
}
