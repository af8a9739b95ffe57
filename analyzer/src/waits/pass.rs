//! A replay that also finds the waits, on a thread of their own.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use super::{LogGather, Pairs, RankSummary, Sequencer, Unblamed, WaitRecorder, WaitSink, Waiting, log::Round};
use crate::{
    job::{Member, Nanos, Progress, Span},
    ops::Observer,
    replay::{MessageSink, Replay, Replayer, shards_for},
    saved::Saved,
};

/// In a team, only the first worker has more than its part of the replay.
pub(crate) struct Waited<O, S> {
    pub replay: Replay<O, S>,
    /// In the order of the job's members.
    pub summaries: Vec<RankSummary>,
    pub unblamed: Unblamed,
    /// As [`WaitPass::save`] gives it, for the rest of the trace.
    pub extent: Span,
}

enum Request {
    Take(Round),
    /// Each has a channel for its answer.
    Save(SyncSender<(Vec<u8>, Span)>),
    Restore(Vec<u8>, SyncSender<Option<()>>),
    /// With the end of each location's start-up.
    Suspend(Vec<Nanos>, SyncSender<Option<Vec<u8>>>),
    Resume(Vec<u8>, SyncSender<Option<()>>),
    EndOfTrace,
}

pub(crate) struct WaitPass<'a, O, S> {
    replayer: Replayer<'a, (O, WaitRecorder<'a>), (S, Pairs)>,
    gather: LogGather<'a>,
    wants_segments: bool,
    /// Sending fails only if the other thread has panicked, which joining it passes on.
    sequencer: SyncSender<Request>,
}

impl<'a, O: Observer, S: MessageSink> WaitPass<'a, O, S> {
    pub(crate) fn round(&mut self, progress: Progress) {
        self.replayer.round(progress);
        let (frontier, (observers, sinks)) = (self.replayer.frontier(), self.replayer.watchers());
        self.gather.round(observers, sinks, frontier).map(|round| self.sequencer.send(Request::Take(round)));
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.replayer.has_ended()
    }

    pub(crate) fn calls_read(&self) -> u64 {
        self.replayer.calls_read()
    }

    pub(crate) fn watchers(&mut self) -> (impl Iterator<Item = &mut O>, impl Iterator<Item = &mut S>) {
        let (observers, sinks) = self.replayer.watchers();
        (observers.map(|(observer, _)| observer), sinks.map(|(sink, _)| sink))
    }

    /// Saves all but the caller's observers and sinks. Gives a time that holds every wait that the trace since the last saving
    /// gives evidence of.
    pub(crate) fn save(&mut self, out: &mut Vec<u8>) -> Span {
        self.save_replay(out);
        let (state, extent) = self.ask(Request::Save).unwrap_or_default();
        out.extend(state);
        extent
    }

    pub(crate) fn restore(&mut self, mut input: &[u8]) -> Option<()> {
        self.restore_replay(&mut input)?;
        self.ask(|answer| Request::Restore(input.into(), answer))?
    }

    pub(crate) fn horizon(&self) -> Nanos {
        self.replayer.horizon()
    }

    /// As [`Self::save`], but with the waits that are pending and the sink of waits, for a later reading of a running job.
    pub(crate) fn suspend(&mut self, out: &mut Vec<u8>) -> Option<()> {
        self.replayer.can_be_resumed().then_some(())?;
        let starts = self.replayer.watchers().0.map(|(_, recorder)| recorder.starts()).collect::<Option<Vec<_>>>()?;
        self.save_replay(out);
        self.ask(|answer| Request::Suspend(starts.concat(), answer))?.map(|state| out.extend(state))
    }

    pub(crate) fn resume(&mut self, mut input: &[u8]) -> Option<()> {
        self.restore_replay(&mut input)?;
        self.ask(|answer| Request::Resume(input.into(), answer))?
    }

    fn save_replay(&mut self, out: &mut Vec<u8>) {
        self.replayer.save(out);
        self.replayer.watchers().0.for_each(|(_, recorder)| recorder.save(out));
    }

    fn restore_replay(&mut self, input: &mut &[u8]) -> Option<()> {
        self.replayer.resume(input)?;
        for (_, recorder) in self.replayer.watchers().0 {
            recorder.restore(input)?;
            recorder.keep_segments_if(self.wants_segments);
        }
        Some(())
    }

    fn ask<T>(&self, request: impl FnOnce(SyncSender<T>) -> Request) -> Option<T> {
        let (answer, answered) = sync_channel(1);
        self.sequencer.send(request(answer)).ok().and_then(|()| answered.recv().ok())
    }
}

fn serve(mut sequencer: Sequencer<impl WaitSink>, requests: Receiver<Request>) -> (Unblamed, Span) {
    let mut has_trace_ended = false;
    for request in requests {
        match request {
            Request::Take(round) => sequencer.take(round),
            Request::Save(answer) => {
                let mut state = Vec::new();
                sequencer.trim();
                sequencer.save(&mut state);
                let _ = answer.send((state, sequencer.take_extent()));
            }
            Request::Restore(state, answer) => _ = answer.send(sequencer.restore(&mut &state[..])),
            Request::Suspend(starts, answer) => {
                let mut state = Vec::new();
                sequencer.trim();
                let _ = answer.send(sequencer.suspend(&starts, &mut state).map(|()| state));
            }
            Request::Resume(state, answer) => _ = answer.send(sequencer.resume(&mut &state[..])),
            Request::EndOfTrace => has_trace_ended = true,
        }
    }
    (sequencer.finish(has_trace_ended), sequencer.take_extent())
}

impl<'a> Waiting<'a> {
    /// A replay that also shows the waits to `sink`.
    pub(crate) fn replay<O: Observer, S: MessageSink>(
        &'a self,
        progress: Progress,
        new_observer: impl FnMut(&'a Member) -> O,
        new_sink: impl FnMut() -> S,
        sink: &mut impl WaitSink,
    ) -> Waited<O, S> {
        self.replay_with(shards_for(&self.job.team), new_observer, new_sink, sink, |pass| {
            while !pass.has_ended() {
                pass.round(progress);
            }
        })
    }

    /// The same, of the rounds that `read` asks for.
    pub(crate) fn replay_with<O: Observer, S: MessageSink>(
        &'a self,
        shards: usize,
        mut new_observer: impl FnMut(&'a Member) -> O,
        mut new_sink: impl FnMut() -> S,
        sink: &mut impl WaitSink,
        read: impl FnOnce(&mut WaitPass<'a, O, S>),
    ) -> Waited<O, S> {
        let (job, wants_segments, (sequencer, requests)) = (self.job, sink.wants_segments(), sync_channel(1));
        std::thread::scope(|scope| {
            let served = scope
                .spawn(|| job.team.is_first().then(|| serve(Sequencer::new(job, &self.locations, sink), requests)));
            let new_observer = |member| (new_observer(member), WaitRecorder::new(self, member, wants_segments));
            let replayer =
                Replayer::new(job, job.team.clone(), shards, new_observer, || (new_sink(), Pairs::default()));
            let mut pass = WaitPass { replayer, gather: LogGather::new(self), wants_segments, sequencer };
            read(&mut pass);

            let WaitPass { replayer, mut gather, sequencer, .. } = pass;
            let has_ended = replayer.has_ended();
            let Replay { mut observers, mut sinks, leftovers } = replayer.finish();
            if has_ended && let Some(round) = gather.round(observers.iter_mut(), sinks.iter_mut(), Nanos(Nanos::LIMIT))
            {
                let _ = sequencer.send(Request::Take(round)).and_then(|()| sequencer.send(Request::EndOfTrace));
            }
            drop(sequencer);
            let (observers, summaries) = observers.into_iter().map(|(own, it)| (own, it.into_rank_summary())).unzip();
            let replay = Replay { observers, sinks: sinks.into_iter().map(|(sink, _)| sink).collect(), leftovers };
            let summaries = gather.finish(summaries);
            let (unblamed, extent) =
                served.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).unwrap_or_default();
            Waited { replay, summaries, unblamed, extent }
        })
    }
}
