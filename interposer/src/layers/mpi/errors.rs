//! The errors that MPI raises: those that it returns to the program, and those for which it ends the job.
//!
//! The job's error handlers stay as they are. Open MPI's fatal handler and MPICH's way into any handler are exported
//! functions, so a hook in front of them sees the error before the launcher kills the process.

use std::{
    ffi::{CStr, c_int},
    sync::atomic::{AtomicBool, Ordering},
};

use commtrace_format::{Action, Fault, Trailer};

use super::{
    abi::{Abi, Family},
    context::Context,
    handles,
    parameters::element,
    runtime::{self, error_class},
    spec,
};
use crate::{
    link::{Entry, SavedArguments, Spec, Symbol, detour, symbol},
    record::note_failure,
    sys::{
        guard::{guarded, keeping_errno},
        memory::CheckedMemory,
        panics::caught,
    },
};

/// Enough instructions to show whether the caller looks at a call's result.
const CODE_BYTES: usize = 256;

pub static HAS_OWN_HANDLER: AtomicBool = AtomicBool::new(false);

macro_rules! classes {
    ($($name:ident $open_mpi:literal $mpich:literal $standard:literal),*) => {
        /// The error classes, by their names.
        pub fn classes(family: Family) -> impl Iterator<Item = (&'static str, c_int)> {
            const VALUES: &[[u8; 3]] = &[$([$open_mpi, $mpich, $standard]),*];
            let names = concat!($("MPI_ERR_", stringify!($name), " "),*).split(' ');
            names.zip(VALUES).map(move |(name, values)| (name, values[family as usize].into()))
        }
    };
}

classes! {
    BUFFER 1 1 1, COUNT 2 2 2, TYPE 3 3 3, TAG 4 4 4, COMM 5 5 5, RANK 6 6 6, REQUEST 7 19 7, ROOT 8 7 8, GROUP 9 8 9,
    OP 10 9 10, TOPOLOGY 11 10 11, DIMS 12 11 12, ARG 13 12 13, UNKNOWN 14 13 14, TRUNCATE 15 14 15, OTHER 16 15 16,
    INTERN 17 16 17, PENDING 19 18 18, IN_STATUS 18 17 19, ACCESS 20 20 20, AMODE 21 21 21, ASSERT 22 53 22,
    BAD_FILE 23 22 23, BASE 24 46 24, CONVERSION 25 23 25, DISP 26 52 26, DUP_DATAREP 27 24 27, FILE_EXISTS 28 25 28,
    FILE_IN_USE 29 26 29, FILE 30 27 30, INFO_KEY 31 29 31, INFO_NOKEY 32 31 32, INFO_VALUE 33 30 33, INFO 34 28 34,
    IO 35 32 35, KEYVAL 36 48 36, LOCKTYPE 37 47 37, NAME 38 33 38, NO_MEM 39 34 39, NOT_SAME 40 35 40,
    NO_SPACE 41 36 41, NO_SUCH_FILE 42 37 42, PORT 43 38 43, QUOTA 44 39 44, READ_ONLY 45 40 45, RMA_ATTACH 69 56 46,
    RMA_CONFLICT 46 49 47, RMA_RANGE 68 55 48, RMA_SHARED 71 57 49, RMA_SYNC 47 50 50, SERVICE 48 41 51, SIZE 49 51 52,
    SPAWN 50 42 53, UNSUPPORTED_DATAREP 51 43 54, UNSUPPORTED_OPERATION 52 44 55, WIN 53 45 56, RMA_FLAVOR 70 58 57
}

fn class_name(abi: &Abi, class: c_int) -> String {
    classes(abi.family).find(|it| it.1 == class).map_or_else(|| format!("error class {class}"), |it| it.0.into())
}

/// Passes on what a call has returned, once the call has let go of the thread's location.
#[inline(always)]
pub fn noting(entry: Entry, code: c_int) -> c_int {
    if code != 0 {
        tell_returned(entry, code);
    }
    code
}

#[cold]
#[inline(never)]
fn tell_returned(entry: Entry, code: c_int) {
    let Some(mut cx) = Context::begin(entry) else { return };
    let (abi, class) = (cx.abi, error_class(code));
    cx.tell_once(class, || {
        let mut code_after = vec![0; if cfg!(target_arch = "x86_64") { CODE_BYTES } else { 0 }];
        if CheckedMemory::default().read_into(entry.return_address, &mut code_after).is_none() {
            code_after.clear();
        }
        let has_own_handler = HAS_OWN_HANDLER.load(Ordering::Relaxed);
        Fault::ReturnedError { class: class_name(abi, class), code_after, has_own_handler }
    });
    guarded(handles::tell_leaks_at_error);
}

static HOOK: Spec = spec(Action::Local, "", "");

macro_rules! hooks {
    ($($($name:literal)+ => $read:ident;)*) => {$($(
        const _: () = {
            static SYMBOL: Symbol = symbol!($name, HOOK);
            extern "C" fn hook(saved: &mut SavedArguments) -> usize {
                // Safety: the arguments are those of a function of this name.
                keeping_errno(|| caught(|| note_raised(saved.entry(&SYMBOL), unsafe { $read(saved) })));
                SYMBOL.real().expect("only its own library calls it")
            }
            detour!($name, hook);
        };
    )+)*};
}

hooks! {
    "ompi_mpi_errors_are_fatal_comm_handler" "ompi_mpi_errors_are_fatal_win_handler"
    "ompi_mpi_errors_are_fatal_file_handler" "ompi_mpi_errors_abort_comm_handler" => of_open_mpi;
    "MPIR_Err_return_comm" "MPIR_Err_return_win" => of_mpich;
}

/// An error's class, and the address of the name of the function that raises it.
type Raised = (c_int, usize);

/// # Safety
/// The arguments are an object's address, that of the code or null, and the name.
unsafe fn of_open_mpi(saved: &SavedArguments) -> Raised {
    // Safety: the caller vouches for it. Open MPI's own codes are their classes.
    (unsafe { element(saved.integers[1], 0) }, saved.integers[2])
}

/// # Safety
/// The arguments are an object, the name and the code. The runtime holds its lock, so it cannot be asked for the class.
unsafe fn of_mpich(saved: &SavedArguments) -> Raised {
    const CLASS_BITS: c_int = 0x7f;
    (saved.integers[2] as c_int & CLASS_BITS, saved.integers[1])
}

fn note_raised(entry: Entry, (class, function): Raised) {
    let Some(abi) = runtime::abi() else { return };
    if let Some(mut cx) = Context::begin(entry).filter(|cx| !cx.recording.is_nested())
        && let Some(name) = guarded(|| function_name(function)).flatten()
    {
        cx.recording.note_unwrapped(&name);
    }
    guarded(|| {
        note_failure(Some(&class_name(abi, class)));
        handles::tell_leaks_at_error();
    });
}

/// As the standard has it. MPICH's functions go by names such as `internal_Send` or `MPII_Comm_get_attr`.
fn function_name(address: usize) -> Option<[u8; Trailer::NAME_BYTES]> {
    let mut bytes = [0; Trailer::NAME_BYTES];
    CheckedMemory::default().read_into(address, &mut bytes[..Trailer::NAME_BYTES - 1])?;
    let name = CStr::from_bytes_until_nul(&bytes).ok()?.to_str().ok()?;
    let short = ["internal_", "PMPI_", "MPI_", "MPII_"].iter().find_map(|it| name.strip_prefix(it));
    let name = short.map_or(name.into(), |it| format!("MPI_{it}"));
    Some(std::array::from_fn(|index| name.as_bytes().get(index).copied().unwrap_or(0)))
}
