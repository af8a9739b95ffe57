//! Learns c10d's kernels as they are registered with the dispatcher, and later puts a stub in front of each.
//!
//! A kernel is a functor whose one field points to a C++ function. The dispatcher calls through that field from Python,
//! from C++ and from compiled code alike, so it is the only word that is changed.

use std::{
    ffi::CStr,
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
};

use commtrace_format::Unrecorded;

use super::{
    operations,
    operators::Operator,
    rtti::{FIRST_FIELD, c_string, class_name, is_code},
    signature::Signature,
    start, tensors, works,
};
use crate::{
    link::{
        SavedArguments,
        intercept::{Intercepted, STUB_BYTES, intercept, stub_table},
        table::read,
    },
    sys::{
        guard::{guarded, lock},
        memory::CheckedMemory,
    },
};

/// Each operator has one for each kind of device.
const MAX_KERNELS: usize = 256;
/// The words of a `torch::Library` and of a `torch::CppFunction`. The first of each is a kind or a dispatch key.
const NAMESPACE: usize = 8;
const FUNCTOR: usize = 8;
const UNBOXED_FUNCTION: usize = 24;

pub struct Kernel {
    pub operator: &'static Operator,
    pub signature: Signature,
    /// The address of the functor's field, and what that held.
    field: usize,
    real: usize,
}

#[derive(Default)]
struct Registry {
    /// The last library, with its first two words and whether it is c10d's. It registers many kernels in a row.
    library: ([usize; 3], bool),
    count: usize,
    is_patched: bool,
    /// What keeps all kernels, or some, from being recorded.
    problems: Vec<Unrecorded>,
}

static KERNELS: [OnceLock<Kernel>; MAX_KERNELS] = [const { OnceLock::new() }; _];
static REGISTRY: Mutex<Option<Registry>> = Mutex::new(None);

intercept! {
    "_ZNR5torch7Library5_implEPKcONS_11CppFunctionENS_17_RegisterOrVerifyE" => register,
}
stub_table!(stubs, MAX_KERNELS, run_kernel);

fn first_stub() -> usize {
    (stubs as *const () as usize).next_multiple_of(STUB_BYTES)
}

unsafe extern "C-unwind" fn run_kernel(saved: &SavedArguments, stub: usize) -> usize {
    let kernel = KERNELS[(stub - first_stub()) / STUB_BYTES].get().expect("a stub is given out for a kernel");
    // Safety: the signature shows that the function has only words, and few enough.
    unsafe { Intercepted::handle(saved, kernel.real, |call| operations::record(kernel, call)) }
}

/// `Library::_impl(name, function)`.
fn register(call: &Intercepted) -> usize {
    let [library, name, function] = [0, 1, 2].map(|index| call.word(index));
    // Safety: both objects are several times as long as the words that are read.
    let word = |address: usize| unsafe { read::<usize>(address) };
    // A kernel that is written in Python, as those for tracing are, has no unboxed function.
    if word(function + UNBOXED_FUNCTION) != 0 && start::is_wanted() {
        let mut registry = lock(&REGISTRY);
        let (registry, key) = (registry.get_or_insert_default(), [library, word(library), word(library + NAMESPACE)]);
        if registry.library.0 != key {
            let namespace = guarded(|| c_string(&CheckedMemory::default(), key[2])).flatten();
            registry.library = (key, namespace.as_deref() == Some(c"c10d"));
        }
        if registry.library.1 {
            // Safety: the mangled name says that it is a C string.
            let name = unsafe { CStr::from_ptr(std::ptr::with_exposed_provenance(name)) }.to_string_lossy();
            guarded(|| registry.add(&name, word(function + FUNCTOR)));
            start::note_import();
        }
    }
    call.forward()
}

impl Registry {
    fn add(&mut self, name: &str, functor: usize) {
        let memory = CheckedMemory::default();
        let class = memory.word(functor).and_then(|vtable| class_name(&memory, vtable)).unwrap_or_default();
        let Some(operator) = Operator::named(name) else {
            return self.problems.extend(Signature::has_group(&class).then(|| Unrecorded::TorchOperator(name.into())));
        };
        let field = functor + FIRST_FIELD;
        let signature = Signature::parse(&class).filter(|it| operator.fits(it));
        let real = memory.word(field).filter(|&real| is_code(real));
        let (Some(signature), Some(real), Some(place)) = (signature, real, KERNELS.get(self.count)) else {
            let reason = format!("its kernel for {name} has an unknown form");
            return self.problems.push(match self.is_patched {
                true => Unrecorded::TorchOperator(name.into()),
                false => Unrecorded::TorchBuild(reason),
            });
        };
        let kernel = place.get_or_init(|| Kernel { operator, signature, field, real });
        self.is_patched.then(|| kernel.patch(self.count));
        self.count += 1;
    }

    /// Why this build is to be left alone, if it is.
    fn obstacle(&self) -> Option<Unrecorded> {
        let of_kernel = self.problems.iter().find(|it| matches!(it, Unrecorded::TorchBuild(_))).cloned();
        let reason = match () {
            () if self.count == 0 => Some("it has registered no kernel of c10d that is known"),
            () if !tensors::can_be_read() => Some("it lacks the C functions that describe a tensor"),
            () if !works::can_be_followed() => Some("its class Work is not as expected"),
            () => None,
        };
        of_kernel.or(reason.map(|reason| Unrecorded::TorchBuild(reason.into())))
    }
}

impl Kernel {
    fn patch(&self, number: usize) {
        let stub = first_stub() + number * STUB_BYTES;
        if CheckedMemory::default().word(self.field) == Some(self.real) {
            // Safety: the functor is on the heap, and still alive, since its field has its function. The stub stands for that.
            let field = unsafe { AtomicUsize::from_ptr(std::ptr::with_exposed_provenance_mut(self.field)) };
            field.store(stub, Ordering::Release);
        }
    }
}

/// Starts recording the kernels, unless the build is not as expected. Either way, it says what is not recorded.
pub fn patch() -> Result<Vec<Unrecorded>, Unrecorded> {
    let mut registry = lock(&REGISTRY);
    let registry = registry.get_or_insert_default();
    if !registry.is_patched {
        registry.obstacle().map_or(Ok(()), Err)?;
        KERNELS.iter().map_while(OnceLock::get).enumerate().for_each(|(number, kernel)| kernel.patch(number));
        registry.is_patched = true;
    }
    Ok(registry.problems.clone())
}
