//! The one case in which our statuses would change what `MPI_Waitall` does.
//!
//! Where statuses are ignored, Open MPI 5 overlooks a failed request if all had finished before the call. With ours it
//! would report the error, which by default ends the job. So the call then goes on as the program made it, and the
//! statuses are read from the requests themselves.

use once_cell::race::OnceNonZeroUsize;

use super::{
    abi::{Abi, Family},
    parameters::{RequestPtr, Statuses, element},
    runtime,
};
use crate::sys::guard::guarded;

/// In `ompi_request_t`, a status is followed by a word that is 1 once the request has finished.
type Ending = [u64; 4];
const FINISHED: u64 = 1;

/// Where that is in a request depends on how Open MPI was built. The null request shows it.
fn find_ending(abi: &Abi) -> Option<usize> {
    runtime::library_version()
        .strip_prefix("Open MPI v")
        .filter(|version| !version.starts_with(['1', '2', '3', '4']))?;
    let of_null = [u64::from(abi.any_source as u32) | u64::from(abi.any_tag as u32) << 32, 0, 0, FINISHED];
    // Safety: a predefined request is padded to 256 bytes.
    (8..=224).step_by(8).find(|offset| unsafe { element::<Ending>(abi.request_null + offset, 0) } == of_null)
}

/// Whether this is that case. If so, it fills in `statuses`.
///
/// # Safety
/// Both arrays have `count` elements, or the requests' is null.
#[inline(always)]
pub unsafe fn may_overlook_error(abi: &Abi, count: usize, requests: RequestPtr, statuses: Statuses) -> bool {
    static OFFSET: OnceNonZeroUsize = OnceNonZeroUsize::new();
    const NONE: std::num::NonZeroUsize = std::num::NonZeroUsize::MIN;
    if abi.family != Family::OpenMpi || requests.0 == 0 {
        return false;
    }
    let offset = OFFSET.get_or_init(|| guarded(|| find_ending(abi)?.try_into().ok()).flatten().unwrap_or(NONE));
    // Safety: the caller vouches for the array. A handle is the address of a request, which the runtime will read too.
    let ending = |index| unsafe {
        let request = Some(abi.handle_at(requests.0, index)).filter(|&request| request != 0)?;
        Some(element::<Ending>(request + offset.get(), 0)).filter(|ending| ending[3] == FINISHED)
    };
    let has_failed = |so_far, index| ending(index).map(|ending| so_far || ending[1] as u32 != 0);
    if offset == NONE || (0..count).try_fold(false, has_failed) != Some(true) {
        return false;
    }
    for (index, [first, second, third, _]) in (0..count).filter_map(|index| Some((index, ending(index)?))) {
        // Safety: the caller vouches for the status, which has three words.
        unsafe {
            std::ptr::with_exposed_provenance_mut::<[u64; 3]>(statuses.0).add(index).write([first, second, third])
        };
    }
    true
}
