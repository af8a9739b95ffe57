//! Brings what every worker has logged to the first one's sequencer.

use std::sync::mpsc::SyncSender;

use super::{
    Waiting, log,
    log::{Log, Round},
    messages::{Pair, Pairs},
    places::Dictionary,
    recorder::{RankSummary, WaitRecorder},
};
use crate::job::{Job, Nanos};

pub(crate) struct LogGather<'a> {
    job: &'a Job,
    dictionary: Dictionary<'a>,
    rounds: SyncSender<Round>,
}

impl<'j> LogGather<'j> {
    pub(crate) fn new(waiting: &'j Waiting, rounds: SyncSender<Round>) -> Self {
        Self { job: waiting.job, dictionary: Dictionary::new(&waiting.places), rounds }
    }

    pub(crate) fn hand_over<'r, 'a: 'r, O: 'r, S: 'r>(
        &mut self,
        observers: &mut dyn Iterator<Item = &'r mut (O, WaitRecorder<'a>)>,
        sinks: &mut dyn Iterator<Item = &'r mut (S, Pairs)>,
        frontier: Nanos,
    ) {
        let logs = observers.filter_map(|(_, recorder)| recorder.take_log()).collect();
        self.send(logs, sinks.map(|(_, pairs)| log::renew(&mut pairs.0)).collect(), frontier);
    }

    fn send(&mut self, logs: Vec<Log>, pairs: Vec<Vec<Pair>>, frontier: Nanos) {
        let Some(parts) = self.job.team.gather((self.dictionary.news(), logs, pairs)) else { return };
        let mut round = Round { logs: Vec::new(), pairs: Vec::new(), frontier };
        for (worker, (places, mut logs, pairs)) in parts.into_iter().enumerate() {
            self.dictionary.translate(worker, places, logs.iter_mut().flat_map(Log::places));
            round.logs.extend(logs);
            round.pairs.extend(pairs);
        }
        // It fails only if the other thread has panicked, which joining it passes on.
        let _ = self.rounds.send(round);
    }

    pub(crate) fn finish(mut self, rank_summaries: Vec<RankSummary>) -> Vec<RankSummary> {
        let mut all = Vec::new();
        let parts = self.job.team.gather((self.dictionary.news(), rank_summaries));
        for (worker, (places, mut rank_summaries)) in parts.into_iter().flatten().enumerate() {
            let polled = rank_summaries.iter_mut().flat_map(|RankSummary { between_polls, loops, .. }| {
                between_polls.iter_mut().map(|(place, _)| place).chain(loops.as_flattened_mut())
            });
            self.dictionary.translate(worker, places, polled);
            all.extend(rank_summaries);
        }
        all
    }
}
