//! From a call to its launch, and from there to the start and the end of its channels on the device.

use std::sync::atomic::{AtomicBool, Ordering};

use commtrace_format::{Action, CollectiveKind, Definition, Direction, GroupId, Layer, ProfilerEvent, peer};

use super::{
    Event,
    abi::{CHANNEL_TIMER, Handle, collective, kind, message},
    contexts,
    token::Token,
};
use crate::{
    layers::{
        CallbackScope,
        gpu::{
            nccl::library::library,
            operations::rank_word,
            tickets::{self, Kind, Ticket, Work},
        },
    },
    link::{Spec, Symbol, symbol},
    record::define,
    sys::{clock, guard::guarded},
};

/// `bytes` is what one count of a collective's call stands for.
static LAUNCH_SPEC: Spec = Spec::new(
    Layer::Nccl,
    Action::Launch,
    "comm collective dest source root bytes channels algorithm protocol part",
    "event sequence",
);
static START_SPEC: Spec = Spec::new(Layer::Nccl, Action::DeviceStart, "", "event device_begin");
static STOP_SPEC: Spec = Spec::new(Layer::Nccl, Action::DeviceStop, "channels", "event device_begin device_end");
static LAUNCH: Symbol = symbol!("launch", LAUNCH_SPEC);
static START: Symbol = symbol!("kernel start", START_SPEC);
static STOP: Symbol = symbol!("kernel stop", STOP_SPEC);

/// A launch's channels that this thread has seen start, so that one record can stand for all.
#[derive(Clone, Copy, Default)]
struct Channels {
    launch: u64,
    open: u32,
    stopped: u32,
    begin: u64,
    end: u64,
}

/// A launch that is not here has each of its channels recorded on its own.
pub struct Running(Box<[Channels; 64]>);

impl Default for Running {
    fn default() -> Self {
        Self(Box::new([Channels::default(); _]))
    }
}

impl Running {
    #[inline(always)]
    fn place_of(&mut self, launch: u64) -> &mut Channels {
        &mut self.0[launch as usize % self.0.len()]
    }
}

/// NCCL tells of a call from within it.
#[inline(never)]
pub fn call(is_captured: u8, function: usize) -> Option<Handle> {
    if library().version().is_none() {
        note_uncaught_call(is_captured != 0, function);
    }
    let ticket = CallbackScope::resume().map(|mut scope| {
        let state = &mut scope.layers().gpu;
        state.is_captured = is_captured != 0 && state.enqueuing != Ticket(0);
        state.enqueuing
    });
    // NCCL counts a graph's collectives only if they have a handle, and all ranks must count alike.
    Some(Token::Call.with(ticket.unwrap_or_default().0))
}

/// Of a static library's calls, the analyzer must hear of those after which its timers may be wrong.
#[cold]
fn note_uncaught_call(is_captured: bool, function: usize) -> Option<()> {
    static IS_NOTED: AtomicBool = AtomicBool::new(false);
    // Safety: the field is a C string or null.
    let kind = unsafe { CallbackScope::begin()?.layers().nccl.names.kind(function) };
    if (is_captured || kind == Kind::Collective(CollectiveKind::Bcast)) && !IS_NOTED.load(Ordering::Relaxed) {
        IS_NOTED.store(true, Ordering::Relaxed);
        guarded(|| define(&Definition::Profiler(ProfilerEvent::UncaughtRiskyCall)));
    }
    Some(())
}

#[inline(never)]
pub fn launch(event: &Event) -> Option<Handle> {
    let mut scope = CallbackScope::begin()?;
    let (layers, none) = (scope.layers(), peer::NULL as u64);
    let (names, is_collective) = (&mut layers.nccl.names, event.kind == kind::COLLECTIVE);
    // Safety: these fields are C strings or null.
    let (kind, buffers, [bytes, channels], root, texts) = unsafe {
        let amounts =
            |size: u64, count, channels| [size.saturating_mul(event.field(count)), event.field::<u8>(channels).into()];
        if is_collective {
            use collective::*;
            let amounts = amounts(names.size(event.field(DATATYPE)), COUNT, CHANNELS);
            let texts = [ALGORITHM, PROTOCOL].map(|at| names.text(event.field(at)));
            (
                names.kind(event.field(FUNCTION)),
                event.field(BUFFERS),
                amounts,
                rank_word(event.field::<u32>(ROOT) as usize),
                texts,
            )
        } else {
            use message::*;
            let amounts = amounts(names.size(event.field(DATATYPE)), COUNT, CHANNELS);
            (
                names.kind(event.field(FUNCTION)),
                [event.field(BUFFER), event.field::<u32>(PEER) as usize],
                amounts,
                none,
                [0; 2],
            )
        }
    };
    let ticket = match Token::Call.value_in(event.parent) {
        Some(ticket @ 1..) => Ticket(ticket),
        _ => find_ticket(event, Work { kind, rank: event.rank, buffers }, layers.gpu.enqueuing, &mut layers.nccl.bound),
    };
    let [collective, dest, source] = match kind {
        Kind::Collective(kind) => [kind as u64, none, none],
        Kind::Message(Direction::Send) => [0, rank_word(buffers[1]), none],
        Kind::Message(_) => [0, none, rank_word(buffers[1])],
    };
    let (id, is_part) = (layers.nccl.new_event(), ticket.is_collective() && !is_collective);
    let args =
        [ticket.group().0.into(), collective, dest, source, root, bytes, channels, texts[0], texts[1], is_part.into()];
    // Only its order matters, so within a call it can do without a time of its own.
    let time = scope.time_in_call().unwrap_or_else(clock::now);
    scope.record(&LAUNCH, &args, &[id, ticket.sequence().into()], [time; 2]);
    Some(Token::Launch.with(id))
}

#[inline(never)]
fn find_ticket(event: &Event, work: Work, enqueuing: Ticket, bound: &mut (Handle, GroupId)) -> Ticket {
    let is_collective = event.kind == kind::COLLECTIVE;
    // RCCL builds some collectives out of sends and receives, which it launches within the call.
    let around = || (!is_collective && enqueuing.is_collective()).then_some(enqueuing);
    match tickets::are_kept().then(|| tickets::take(work, enqueuing).or_else(around)).flatten() {
        Some(ticket) => {
            let binding = (event.context, ticket.group());
            if std::mem::replace(bound, binding) != binding {
                contexts::bind(event.context, ticket.group());
            }
            ticket
        }
        None => contexts::ticket(event.context, is_collective),
    }
}

/// The unit of an AMD device's timer is not known to be nanoseconds, so there the host's own times serve.
#[inline(always)]
fn nanoseconds(timer: u64) -> u64 {
    if library().layer == Layer::Nccl { timer } else { 0 }
}

#[inline(never)]
pub fn start_channel(event: &Event) -> Option<Handle> {
    let mut scope = CallbackScope::begin()?;
    let (launch, begin) = (Token::Launch.value_in(event.parent)?, nanoseconds(event.field(CHANNEL_TIMER)));
    let channels = scope.layers().nccl.running.place_of(launch);
    if channels.launch == launch {
        (channels.open, channels.begin) = (channels.open + 1, channels.begin.min(begin));
    } else {
        let other = std::mem::replace(channels, Channels { launch, open: 1, begin, ..Channels::default() });
        if other.stopped > 0 {
            record_stop(&mut scope, other);
        }
        scope.record(&START, &[], &[launch, begin], [clock::now(); 2]);
    }
    Some(Token::Channel.with(launch))
}

#[inline(never)]
pub fn stop_channel(launch: u64, timer: u64) -> Option<()> {
    let (mut scope, end) = (CallbackScope::begin()?, nanoseconds(timer));
    let channels = scope.layers().nccl.running.place_of(launch);
    let stopped = if channels.launch == launch {
        *channels = Channels {
            open: channels.open - 1,
            stopped: channels.stopped + 1,
            end: channels.end.max(end),
            ..*channels
        };
        (channels.open == 0).then(|| std::mem::take(channels))?
    } else {
        Channels { launch, stopped: 1, end, ..Channels::default() }
    };
    record_stop(&mut scope, stopped);
    Some(())
}

#[inline(never)]
fn record_stop(scope: &mut CallbackScope, Channels { launch, stopped, begin, end, .. }: Channels) {
    scope.record(&STOP, &[stopped.into()], &[launch, begin, end], [clock::now(); 2]);
}
