//! Random programs are run through a simple MPI engine, which is the reference for what matches what. Every message has
//! a size of its own, so a pair is right exactly when its two ends agree on the size.

use std::{collections::BTreeSet, path::Path};

use commtrace_synthetic::{ANY, Host, Message, RankWriter, WORLD};
use proptest::prelude::*;

use crate::{
    job::{Job, Rank},
    ops::End,
    replay::{Leftovers, MessageSink, replay},
    report::Report,
    trace::Trace,
};

const RANKS: usize = 3;
/// The world's ranks in reverse.
const REVERSED: u32 = 2;
/// What runtimes give to every send that finished at once.
const SHARED_HANDLE: u64 = 0x6c00_0001;

struct Receive {
    posted: Message,
    handle: u64,
    arrived: Option<Message>,
}

struct Process {
    writer: RankWriter,
    /// In the order they were posted.
    receives: Vec<Receive>,
    unexpected: Vec<Message>,
    open_sends: usize,
    is_paused: bool,
}

struct Engine {
    processes: Vec<Process>,
    random: fastrand::Rng,
    sent: u64,
    sent_unpaused: u64,
    /// The sizes of the messages whose receives have completed.
    received: BTreeSet<u64>,
}

fn fits(posted: &Message, message: &Message) -> bool {
    posted.comm == message.comm
        && [ANY, message.peer].contains(&posted.peer)
        && [ANY, message.tag].contains(&posted.tag)
}

/// A world rank as a rank of `comm`.
fn rank_in(comm: u32, rank: usize) -> i64 {
    (if comm == WORLD { rank } else { RANKS - 1 - rank }) as i64
}

impl Engine {
    fn new(dir: &Path, seed: u64) -> Self {
        let process = |rank| {
            let mut writer = RankWriter::create(dir, rank, RANKS as u32, Host::default());
            writer.split(REVERSED, rank, &[2, 1, 0]);
            Process { writer, receives: Vec::new(), unexpected: Vec::new(), open_sends: 0, is_paused: false }
        };
        let processes = (0..RANKS as u32).map(process).collect();
        Self { processes, random: fastrand::Rng::with_seed(seed), sent: 0, sent_unpaused: 0, received: BTreeSet::new() }
    }

    fn send(&mut self, from: usize, to: usize, comm: u32, tag: i64) {
        self.sent += 1;
        let (sender, message) =
            (&mut self.processes[from], Message { comm, peer: rank_in(comm, to), tag, bytes: self.sent });
        self.sent_unpaused += u64::from(!sender.is_paused);
        if self.random.bool() {
            sender.writer.send(message);
        } else {
            sender.writer.isend(message, SHARED_HANDLE);
            sender.open_sends += 1;
        }
        let (receiver, message) = (&mut self.processes[to], Message { peer: rank_in(comm, from), ..message });
        match receiver.receives.iter_mut().find(|receive| receive.arrived.is_none() && fits(&receive.posted, &message))
        {
            Some(receive) => receive.arrived = Some(message),
            None => receiver.unexpected.push(message),
        }
    }

    fn receive(&mut self, rank: usize, posted: Message) {
        let process = &mut self.processes[rank];
        let arrived = process
            .unexpected
            .iter()
            .position(|message| fits(&posted, message))
            .map(|at| process.unexpected.remove(at));
        if let Some(arrived) = arrived.filter(|_| self.random.bool()) {
            self.received.insert(arrived.bytes);
            return process.writer.recv(posted, arrived);
        }
        // Handles are reused as soon as they are free.
        let handle = (1..).find(|&handle| process.receives.iter().all(|receive| receive.handle != handle)).unwrap();
        process.writer.irecv(posted, handle);
        process.receives.push(Receive { posted, handle, arrived });
    }

    /// Completes each request that can be with the given chance, in any order.
    fn wait(&mut self, rank: usize, chance: f32) {
        let process = &mut self.processes[rank];
        let done = process.receives.extract_if(.., |receive| receive.arrived.is_some() && self.random.f32() < chance);
        let mut requests: Vec<_> = done.map(|receive| (receive.handle, receive.arrived)).collect();
        self.received.extend(requests.iter().filter_map(|(_, arrived)| Some(arrived.as_ref()?.bytes)));
        let sends = (0..process.open_sends).filter(|_| self.random.f32() < chance).count();
        process.open_sends -= sends;
        requests.extend(std::iter::repeat_n((SHARED_HANDLE, None), sends));
        self.random.shuffle(&mut requests);
        process.writer.waitall(&requests);
    }

    fn pause(&mut self, rank: usize, paused: bool) {
        self.processes[rank].is_paused = paused;
        self.processes[rank].writer.set_paused(paused);
    }

    fn step(&mut self, pauses: bool) {
        let [rank, other] = [(); 2].map(|()| self.random.usize(..RANKS));
        let (comm, tag) = (self.random.u32(WORLD..=REVERSED), self.random.i64(0..3));
        match self.random.u32(..100) {
            ..38 => self.send(rank, other, comm, tag),
            38..76 => {
                let [peer, tag] =
                    [rank_in(comm, other), tag].map(|exact| if self.random.u32(..4) == 0 { ANY } else { exact });
                self.receive(rank, Message { comm, peer, tag, bytes: 1 << 20 });
            }
            76..95 => self.wait(rank, 0.5),
            95..97 => self.processes[rank].writer.seal(),
            _ => self.pause(rank, pauses && !self.processes[rank].is_paused),
        }
    }

    /// Sends or receives whatever it takes to leave nothing in flight.
    fn settle(&mut self) {
        for rank in 0..RANKS {
            while let Some(posted) = self.processes[rank]
                .receives
                .iter()
                .find(|receive| receive.arrived.is_none())
                .map(|receive| receive.posted)
            {
                self.send(
                    rank_in(posted.comm, posted.peer.max(0) as usize) as usize,
                    rank,
                    posted.comm,
                    posted.tag.max(0),
                );
            }
            while let Some(&message) = self.processes[rank].unexpected.first() {
                self.receive(rank, message);
            }
        }
        (0..RANKS).for_each(|rank| self.wait(rank, 1.0));
    }

    fn finish(&mut self) {
        self.processes.drain(..).for_each(|process| process.writer.finish());
    }
}

#[derive(Default)]
struct Pairs(Vec<(u64, u64)>);

impl MessageSink for Pairs {
    fn message(&mut self, _: commtrace_format::Layer, _: Rank, _: Rank, send: &End, receive: &End) {
        self.0.push((send.bytes, receive.bytes));
    }
}

/// The sizes of the matched messages, after checking that each was paired with itself, once.
fn matched(dir: &Path) -> (BTreeSet<u64>, Leftovers, Report) {
    let job = Job::load(Trace::open(&[dir.into()]).unwrap(), None, &|_, _| {}).unwrap();
    let replayed = replay(&job, &|_, _| {}, |_| (), Pairs::default);
    let mut sizes = BTreeSet::new();
    for (sent, received) in replayed.sinks.into_iter().flat_map(|pairs| pairs.0) {
        assert_eq!(sent, received);
        assert!(sizes.insert(sent));
    }
    (sizes, replayed.leftovers[commtrace_format::Layer::Mpi], Report::of(&job, &|_, _| {}))
}

proptest! {
    #[test]
    fn matching_agrees_with_the_engine(seed: u64, steps in 0..400) {
        let dir = tempfile::tempdir().unwrap();
        let mut engine = Engine::new(dir.path(), seed);
        (0..steps).for_each(|_| engine.step(false));
        engine.settle();
        engine.finish();
        let (sizes, leftovers, report) = matched(dir.path());
        prop_assert_eq!(sizes, (1..=engine.sent).collect::<BTreeSet<_>>());
        prop_assert_eq!(leftovers, Leftovers::default());
        let bytes: u64 = report.messages["mpi"].pairs.iter().map(|pair| pair.bytes).sum();
        prop_assert_eq!((bytes, report.complete), (engine.sent * (engine.sent + 1) / 2, true));
    }

    #[test]
    fn what_is_left_in_flight_is_counted(seed: u64, steps in 0..400) {
        let dir = tempfile::tempdir().unwrap();
        let mut engine = Engine::new(dir.path(), seed);
        (0..steps).for_each(|_| engine.step(false));
        (0..RANKS).for_each(|rank| engine.wait(rank, 1.0));
        let left = |count: fn(&Process) -> usize| engine.processes.iter().map(count).sum::<usize>() as u64;
        let expected = Leftovers { sends: left(|process| process.unexpected.len()), receives: left(|process| process.receives.len()), ambiguous: 0 };
        engine.finish();
        let (sizes, leftovers, _) = matched(dir.path());
        prop_assert_eq!((sizes, leftovers), (engine.received, expected));
    }

    #[test]
    fn a_job_that_is_cut_short_has_no_wrong_pair(seed: u64, steps in 0..400) {
        let dir = tempfile::tempdir().unwrap();
        let mut engine = Engine::new(dir.path(), seed);
        (0..steps).for_each(|_| engine.step(false));
        engine.finish();
        prop_assert!(matched(dir.path()).0.is_subset(&engine.received));
    }

    #[test]
    fn matching_resumes_after_pauses(seed: u64, steps in 0..400) {
        let dir = tempfile::tempdir().unwrap();
        let mut engine = Engine::new(dir.path(), seed);
        (0..steps).for_each(|_| engine.step(true));
        (0..RANKS).for_each(|rank| engine.pause(rank, false));
        engine.settle();
        let before = engine.sent;
        (0..50).for_each(|_| engine.step(false));
        engine.settle();
        engine.finish();
        let (sizes, leftovers, report) = matched(dir.path());
        prop_assert!((before + 1..=engine.sent).all(|size| sizes.contains(&size)));
        prop_assert_eq!(leftovers, Leftovers::default());
        prop_assert_eq!(report.messages["mpi"].sizes.iter().map(|class| class.count).sum::<u64>(), engine.sent_unpaused);
    }

    #[test]
    fn damage_gives_no_wrong_pair_and_no_false_alarm(seed: u64, place: prop::sample::Index, truncate: bool) {
        let dir = tempfile::tempdir().unwrap();
        let mut engine = Engine::new(dir.path(), seed);
        (0..400).for_each(|_| engine.step(false));
        engine.settle();
        engine.finish();
        let file = dir.path().join("1.ctrace");
        let mut bytes = std::fs::read(&file).unwrap();
        let bit = place.index(bytes.len() * 8);
        if truncate { bytes.truncate(bit / 8) } else { bytes[bit / 8] ^= 1 << (bit % 8) }
        std::fs::write(&file, bytes).unwrap();
        // Without its rank, a process is an attempt of its own.
        prop_assume!(Trace::open(&[dir.path().into()]).unwrap().attempt_count() == 1);
        let (_, leftovers, report) = matched(dir.path());
        prop_assert_eq!((leftovers, report.complete), (Leftovers::default(), false));
        prop_assert!(!report.notes.is_empty());
    }
}
