//! The calls that programs make by the million, which take a fast path when they repeat.

use std::ffi::c_int;

use super::{
    abi::Abi,
    context::{Context, Real, Returned},
    parameters::Statuses,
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

    /// `key` is as it was before the call.
    fn exit(self, abi: &Abi, key: &[usize], returned: Returned, status: Statuses) -> c_int;
}

/// Records the call if it is a repeat. `real` is given the real function's address.
#[inline(always)]
pub fn fast_path(entry: Entry, real: impl FnOnce(usize, Statuses) -> c_int, call: impl Hot) -> Option<c_int> {
    let abi = super::runtime::detected_abi()?;
    let key = call.key(abi);
    let mut fast = FastPath::enter(entry, key.as_ref(), call.may_fail_as_poll())?;
    let mut own = BLANK;
    let status = call.status().map_or(Statuses::NONE, |given| abi.statuses_or(given, &mut own));
    let code = fast.forward(|| real(entry.symbol.resolved_real(), status));
    caught(|| {
        let end = clock::counter();
        if code == 0
            && !call.may_fail_as_poll()
            // Safety: the call succeeded.
            && let Some(outputs) = unsafe { call.outputs(abi, status) }
        {
            if !fast.exit_as_before(outputs.as_ref(), end) {
                call.exit(abi, key.as_ref(), Returned { code: 0, end, exit: fast.exit() }, status);
                fast.remember(outputs.as_ref());
            }
        } else {
            call.exit(abi, key.as_ref(), Returned { code, end, exit: fast.exit() }, status);
        }
    });
    Some(code)
}

/// The handler for a call that is not known to repeat.
#[inline(always)]
pub fn hot(mut cx: Context, real: &impl Real, call: impl Hot) -> c_int {
    let (abi, args) = (cx.abi, call.args(&mut cx));
    let key = call.key(abi);
    let mut own = BLANK;
    let status = call.status().map_or(Statuses::NONE, |given| abi.statuses_or(given, &mut own));
    let open = cx.recording.enter_noting_repeat(args.as_ref(), key.as_ref(), 0);
    let (code, exit) = cx.recording.forward(open, false, || real(status));
    call.exit(abi, key.as_ref(), Returned { code, end: clock::now(), exit }, status)
}
