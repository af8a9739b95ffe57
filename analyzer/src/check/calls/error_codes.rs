//! The calls that have failed: those that returned an error, and the one in which a rank was aborted or crashed.

use commtrace_format::{Fault, LastCall, Property};
use iced_x86::{Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, OpAccess, Register};

use super::Inspector;
use crate::{check::Place, job::Nanos, ops::Rules, trace::Ending};

/// A process that lives this long after an error has got over it.
const MAX_DYING_NS: u64 = 5_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Handling {
    Handled,
    Ignored,
    /// The rank failed, with no more communication between.
    Fatal,
    Unknown,
}

pub(crate) struct ReturnedError<'a> {
    pub place: Place,
    pub class: &'a str,
    pub time: Nanos,
    pub handling: Handling,
}

/// The call that a rank never came back from.
pub(crate) struct FailedCall<'a> {
    pub place: Place,
    /// `None` for a crash.
    pub class: Option<&'a str>,
    pub time: Nanos,
}

/// Follows the instructions after a call until one reads or overwrites its result.
fn handling(code: &[u8]) -> Handling {
    let (mut decoder, mut factory) = (Decoder::new(64, code, DecoderOptions::NONE), InstructionInfoFactory::new());
    for _ in 0..code.len() {
        let instruction = decoder.decode();
        let registers = factory.info(&instruction).used_registers();
        let accesses =
            || registers.iter().filter(|it| it.register().full_register() == Register::RAX).map(|it| it.access());
        if accesses().any(|it| !matches!(it, OpAccess::Write | OpAccess::CondWrite)) {
            return Handling::Handled;
        }
        match instruction.flow_control() {
            _ if accesses().any(|it| it == OpAccess::Write) => return Handling::Ignored,
            FlowControl::Call | FlowControl::IndirectCall => return Handling::Ignored,
            FlowControl::Next if !instruction.is_invalid() => {}
            FlowControl::UnconditionalBranch
                if decoder.set_position(instruction.near_branch_target() as usize).is_ok() =>
            {
                decoder.set_ip(instruction.near_branch_target());
            }
            _ => break,
        }
    }
    Handling::Unknown
}

impl<'a> Inspector<'a> {
    pub(crate) fn returned_errors(&self) -> impl Iterator<Item = ReturnedError<'a>> {
        let (member, process) = (self.member, &self.member.trace);
        let has_failed = self.interruption.is_none() && (process.has_failed() || process.ending() == Ending::Aborted);
        process.misuses.iter().filter_map(move |it| {
            let Fault::ReturnedError { class, code_after, has_own_handler } = &it.fault else { return None };
            let time = member.clock.time(it.at);
            let is_last = time >= self.last_communication && member.span().1.since(time) < MAX_DYING_NS;
            let handling = match () {
                () if has_failed && is_last && process.ending() != Ending::Finished => Handling::Fatal,
                () if *has_own_handler => Handling::Handled,
                () => handling(code_after),
            };
            self.interruption.is_none_or(|end| time < end).then(|| ReturnedError {
                place: self.place_of(&it.call),
                class,
                time,
                handling,
            })
        })
    }

    /// The calls that its threads were in when its trace ended, recorded or not.
    pub(crate) fn open_places(&self) -> impl Iterator<Item = Place> {
        let recorded = self.threads.values().filter_map(|it| it.call.as_ref());
        let unrecorded = self.member.trace.last_calls.values().filter(|it| it.failure.is_none());
        (recorded.map(|it| Place::of(self.job, self.member, it.origin)))
            .chain(unrecorded.filter_map(|it| Some(self.place_of(it.unrecorded.as_ref()?))))
    }

    /// For a rank that is no longer running.
    pub(crate) fn failed_call(&self) -> Option<FailedCall<'a>> {
        let (member, process) = (self.member, &self.member.trace);
        let of_thread = |LastCall { location, unrecorded, failure }: &'a LastCall| {
            let ((class, at), thread) = (failure.as_ref()?, self.threads.get(location));
            let time = member.clock.time(*at);
            let is_its = |it: &&super::Inside| {
                let layout = self.layout(it.origin);
                it.span.begin <= time
                    && layout.is_some_and(|it| Rules::of(it.layer).has_datatypes && !it.is(Property::AbortsJob))
            };
            let place = match thread.and_then(|it| it.call.as_ref()).filter(is_its) {
                Some(open) => Place::of(self.job, member, open.origin),
                None if thread.and_then(|it| it.last).is_some_and(|(_, end)| end > time) => return None,
                None => self.place_of(unrecorded.as_ref()?),
            };
            let has_ended_there = match class {
                Some(_) => member.span().1.since(time) < MAX_DYING_NS && !process.has_succeeded(),
                None => process.termination.is_some(),
            };
            let is_in_time = self.interruption.is_none_or(|end| time < end);
            (has_ended_there && is_in_time).then_some(FailedCall { place, class: class.as_deref(), time })
        };
        process.last_calls.values().filter_map(of_thread).min_by_key(|it| it.time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_counts_as_ignored_only_if_it_is_overwritten_unread() {
        for (code, expected) in [
            // test eax, eax
            (&[0x85, 0xc0][..], Handling::Handled),
            // add rsp, 16; mov ebx, eax
            (&[0x48, 0x83, 0xc4, 0x10, 0x89, 0xc3], Handling::Handled),
            // xor eax, eax
            (&[0x31, 0xc0], Handling::Ignored),
            // jmp over a test; mov edi, 1; call
            (&[0xeb, 2, 0x85, 0xc0, 0xbf, 1, 0, 0, 0, 0xe8, 0, 0, 0, 0], Handling::Ignored),
            // pop rbx; ret
            (&[0x5b, 0xc3], Handling::Unknown),
            // A jump to itself, and nothing.
            (&[0xeb, 0xfe], Handling::Unknown),
            (&[], Handling::Unknown),
        ] {
            assert_eq!(handling(code), expected, "{code:x?}");
        }
    }
}
