//! Gathers the logs of all the analyzer's workers on the first one, which finds the waits in them.

use super::{Log, Pairs, RankSummary, WaitRecorder, Waiting, log, log::Round, messages::Pair, places::Dictionary};
use crate::job::{Job, Nanos};

pub(crate) struct LogGather<'a> {
    job: &'a Job,
    dictionary: Dictionary<'a>,
}

impl<'j> LogGather<'j> {
    pub(crate) fn new(waiting: &'j Waiting) -> Self {
        Self { job: waiting.job, dictionary: Dictionary::new(&waiting.places) }
    }

    /// Only the first worker gets it.
    pub(crate) fn round<'r, 'a: 'r, O: 'r, S: 'r>(
        &mut self,
        observers: impl Iterator<Item = &'r mut (O, WaitRecorder<'a>)>,
        sinks: impl Iterator<Item = &'r mut (S, Pairs)>,
        frontier: Nanos,
    ) -> Option<Round> {
        let logs = observers.filter_map(|(_, recorder)| recorder.take_log()).collect();
        self.gather(logs, sinks.map(|(_, pairs)| log::renew(&mut pairs.0)).collect(), frontier)
    }

    fn gather(&mut self, logs: Vec<Log>, pairs: Vec<Vec<Pair>>, frontier: Nanos) -> Option<Round> {
        let parts = self.job.team.gather((self.dictionary.news(), logs, pairs))?;
        let mut round = Round { logs: Vec::new(), pairs: Vec::new(), frontier };
        for (worker, (places, mut logs, pairs)) in parts.into_iter().enumerate() {
            self.dictionary.translate(worker, places, logs.iter_mut().flat_map(Log::places));
            round.logs.extend(logs);
            round.pairs.extend(pairs);
        }
        Some(round)
    }

    pub(crate) fn finish(mut self, summaries: Vec<RankSummary>) -> Vec<RankSummary> {
        let mut all = Vec::new();
        let parts = self.job.team.gather((self.dictionary.news(), summaries));
        for (worker, (places, mut summaries)) in parts.into_iter().flatten().enumerate() {
            let polled = summaries.iter_mut().flat_map(|RankSummary { between_polls, loops, .. }| {
                between_polls.iter_mut().map(|(place, _)| place).chain(loops.as_flattened_mut())
            });
            self.dictionary.translate(worker, places, polled);
            all.extend(summaries);
        }
        all
    }
}
