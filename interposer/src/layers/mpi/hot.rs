//! The calls that programs make by the million, which take a fast path when they repeat.

use std::ffi::c_int;

use super::{
    abi::Abi,
    context::{Context, Real, Returned},
    errors,
    parameters::{Comm, Statuses},
    point_to_point::{End, fixed_words, varied_words},
    status::BLANK,
};
use crate::{
    layers::FastPath,
    link::Entry,
    sys::{clock, panics::caught},
};

pub trait Hot: Copy {
    /// Up to six raw words, which decide the recorded ones for as long as no handle is freed.
    fn key(self, abi: &Abi) -> impl AsRef<[usize]> + use<Self>;

    fn args(self, cx: &mut Context) -> impl AsRef<[u64]> + use<Self>;

    /// If its arguments are those of one end of a message.
    #[inline(always)]
    fn message(self) -> Option<(Comm, End)> {
        None
    }

    #[inline(always)]
    fn status(self) -> Option<Statuses> {
        None
    }

    #[inline(always)]
    fn may_fail_as_poll(self) -> bool {
        false
    }

    /// Up to three raw words, which with the key decide the results.
    ///
    /// # Safety
    /// The call succeeded, with this status.
    unsafe fn outputs(self, abi: &Abi, status: Statuses) -> Option<impl AsRef<[u64]> + use<Self>>;

    /// For a call that has succeeded while buffers are verified. No call repeats then.
    fn verify(self, _cx: &mut Context, _key: &[usize]) {}

    /// `key` is as it was before the call.
    fn exit(self, abi: &Abi, key: &[usize], returned: Returned, status: Statuses) -> c_int;
}

/// What the fast path tries, in this order.
pub mod attempt {
    pub const EXPECTED_REPEAT: u8 = 0;
    pub const ANY_REPEAT: u8 = 1;
    pub const VARIATION: u8 = 2;
}

/// Records the call if it is of the [kind](attempt) that is tried. `real` is given the real function's address.
#[inline(always)]
pub fn fast_path<const ATTEMPT: u8>(
    entry: Entry,
    real: impl FnOnce(usize, Statuses) -> c_int,
    call: impl Hot,
) -> Option<c_int> {
    let abi = super::runtime::detected_abi()?;
    let key = call.key(abi);
    let mut fast = match ATTEMPT {
        attempt::EXPECTED_REPEAT => FastPath::enter_expected(entry, key.as_ref(), call.may_fail_as_poll())?,
        attempt::ANY_REPEAT => FastPath::enter(entry, key.as_ref(), call.may_fail_as_poll())?,
        _ => {
            let (comm, end) = call.message()?;
            FastPath::enter_variation(entry, &fixed_words(comm, end), |like| varied_words(abi, &entry, end, like))?
        }
    };
    let mut own = BLANK;
    let status = call.status().map_or(Statuses::NONE, |given| abi.statuses_or(given, &mut own));
    let code = fast.forward(|| real(entry.symbol.resolved_real(), status));
    caught(|| {
        let end = clock::counter();
        // Safety: the call succeeded.
        let outputs = (code == 0 && !call.may_fail_as_poll()).then(|| unsafe { call.outputs(abi, status) }).flatten();
        let ended = match &outputs {
            Some(outputs) => fast.end_as_before(outputs.as_ref(), end),
            None => Err(fast),
        };
        let Err(mut fast) = ended else { return 0 };
        if !call.may_fail_as_poll() {
            rarely();
        }
        call.exit(abi, key.as_ref(), Returned { code, end, exit: fast.exit() }, status);
        outputs.inspect(|outputs| fast.remember(outputs.as_ref()));
        drop(fast);
        errors::noting(entry, code)
    })
    .or(Some(code))
}

/// Tells the compiler to keep a branch out of the way.
#[cold]
fn rarely() {}

/// The handler for a call that is not known to repeat.
#[inline(always)]
pub fn hot(mut cx: Context, real: &impl Real, call: impl Hot) -> c_int {
    let (abi, args) = (cx.abi, call.args(&mut cx));
    let key = call.key(abi);
    let mut own = BLANK;
    let status = call.status().map_or(Statuses::NONE, |given| abi.statuses_or(given, &mut own));
    if cx.abi.verifies_buffers {
        let returned = cx.call_shared(args.as_ref(), real, status);
        let code = call.exit(abi, key.as_ref(), returned, status);
        (code == 0).then(|| call.verify(&mut cx, key.as_ref()));
        return code;
    }
    let open = cx.recording.enter_noting_repeat(args.as_ref(), key.as_ref(), 0);
    call.message().inspect(|&(comm, end)| cx.recording.note_variation(open, &fixed_words(comm, end)));
    let (code, exit) = cx.recording.forward(open, false, || real(status));
    call.exit(abi, key.as_ref(), Returned { code, end: clock::now(), exit }, status)
}
