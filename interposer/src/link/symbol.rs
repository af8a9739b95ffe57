//! One exported name: what it means, and the real function behind it.

use std::{
    ffi::CStr,
    ptr::null_mut,
    sync::atomic::{AtomicPtr, AtomicU16, AtomicUsize, Ordering},
};

use commtrace_format::{Action, Function, FunctionId, Layer, Pattern, Properties, Property, Reduction};
use once_cell::race::OnceRef;

use super::lookup::find_function_guarded;

/// What a function does, and what its recorded words mean.
pub struct Spec {
    pub layer: Layer,
    pub action: Action,
    pattern: Pattern,
    properties: Properties,
    args: &'static str,
    results: &'static str,
}

impl Spec {
    pub const fn new(layer: Layer, action: Action, args: &'static str, results: &'static str) -> Self {
        let properties = if layer.enqueues() { Properties::NONE.with(Property::Enqueues) } else { Properties::NONE };
        Self { layer, action, pattern: Pattern::None, properties, args, results }
    }

    pub const fn having(&self, property: Property) -> Self {
        Self { properties: self.properties.with(property), ..*self }
    }

    pub const fn reducing(&self, reduction: Reduction) -> Self {
        Self { properties: self.properties.reducing(reduction), ..*self }
    }

    pub const fn with_pattern(&self, pattern: Pattern) -> Self {
        Self { pattern, ..*self }
    }

    pub const fn with(&self, action: Action, results: &'static str) -> Self {
        Self { action, results, ..*self }
    }
}

pub struct Symbol {
    name: &'static CStr,
    pub spec: &'static Spec,
    /// An `MPI_*_c` form, whose counts have 64 bits.
    pub has_large_counts: bool,
    real: AtomicUsize,
    id: AtomicU16,
}

/// Symbols by half their id. Ids are handed out at first use, from 2. The odd one after each is for its inner calls.
static BY_ID: [AtomicPtr<Symbol>; 4096] = [const { AtomicPtr::new(null_mut()) }; 4096];

static RENAMED_LAYER: OnceRef<[Layer; 2]> = OnceRef::new();

/// Defines the first layer's functions as the second's, whose library has the same names. It can be said once, and
/// comes before any of them is defined.
pub fn rename_layer(from_and_to: &'static [Layer; 2]) {
    let _ = RENAMED_LAYER.set(from_and_to);
}

/// Makes a [`Symbol`] for a static, and lists it for the test of properties.
macro_rules! symbol {
    ($name:expr, $spec:expr) => {{
        #[cfg(test)]
        #[used]
        #[unsafe(link_section = "commtrace_symbols")]
        static LISTED: &(&str, &$crate::link::Spec) = &($name, &$spec);
        $crate::link::Symbol::new(concat!($name, "\0"), &$spec)
    }};
}
pub(crate) use symbol;

impl Symbol {
    /// For [`symbol!`]. `name` ends in a NUL.
    pub const fn new(name: &'static str, spec: &'static Spec) -> Self {
        let Ok(c_name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("the name must end in a NUL") };
        let has_large_counts = matches!(name.as_bytes(), [.., b'_', b'c', 0]);
        Self { name: c_name, spec, has_large_counts, real: AtomicUsize::new(0), id: AtomicU16::new(0) }
    }

    pub fn c_name(&self) -> &'static CStr {
        self.name
    }

    /// The name that users know, which for `PMPI_Send` is `MPI_Send`.
    pub fn name(&self) -> &'static str {
        &self.name.to_str().unwrap_or_default()[self.is_profiling_name().into()..]
    }

    pub fn is_profiling_name(&self) -> bool {
        self.name.to_bytes().starts_with(b"PMPI_")
    }

    /// The next function of this name, so that other tools chain. A failure is not remembered: it may be loaded later.
    #[inline(always)]
    pub fn real(&self) -> Option<usize> {
        match self.real.load(Ordering::Acquire) {
            0 => self.resolve(),
            real => Some(real),
        }
    }

    /// For a symbol whose `real` this thread has had before.
    #[inline(always)]
    pub fn resolved_real(&self) -> usize {
        self.real.load(Ordering::Relaxed)
    }

    #[cold]
    fn resolve(&self) -> Option<usize> {
        let real = find_function_guarded(self.name)?;
        self.real.store(real, Ordering::Release);
        Some(real)
    }

    #[inline(always)]
    pub fn id(&'static self, is_inner: bool) -> FunctionId {
        crate::sys::panics::injection_point("function");
        let id = match self.id.load(Ordering::Acquire) {
            0 => self.assign_id(),
            id => id,
        };
        FunctionId(id | u16::from(is_inner))
    }

    #[cold]
    fn assign_id(&'static self) -> u16 {
        static NEXT: AtomicU16 = AtomicU16::new(1);
        // Threads that race each take an id, and both are valid.
        let index = NEXT.fetch_add(1, Ordering::Relaxed) % BY_ID.len() as u16;
        BY_ID[index as usize].store(std::ptr::from_ref(self).cast_mut(), Ordering::Release);
        self.id.store(2 * index, Ordering::Release);
        2 * index
    }

    pub fn definition(id: FunctionId) -> Option<Function> {
        // Safety: the table holds only null and pointers made from `&'static Symbol`.
        let symbol = unsafe { BY_ID.get(id.0 as usize / 2)?.load(Ordering::Acquire).as_ref() }?;
        let Spec { layer, action, pattern, properties, args, results } = *symbol.spec;
        let layer = RENAMED_LAYER.get().filter(|[from, _]| *from == layer).map_or(layer, |&[_, to]| to);
        let properties = Some(properties.names());
        let [name, layer, action, pattern, args, results] =
            [symbol.name(), layer.name(), action.into(), pattern.into(), args, results].map(String::from);
        Some(Function { id, name, layer, is_inner: id.0 % 2 == 1, action, pattern, args, results, properties })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Functions that have a property which the table for format version 1 does not give them, as a newer one may.
    const BEYOND_VERSION_1: &[&str] = &[];

    fn symbols() -> &'static [&'static (&'static str, &'static Spec)] {
        unsafe extern "C" {
            static __start_commtrace_symbols: usize;
            static __stop_commtrace_symbols: usize;
        }
        let (start, stop) = (&raw const __start_commtrace_symbols, &raw const __stop_commtrace_symbols);
        // Safety: the linker gathers the references that `symbol!` makes between these two symbols.
        unsafe { std::slice::from_raw_parts(start.cast(), (stop.addr() - start.addr()) / size_of::<usize>()) }
    }

    #[test]
    fn rows_have_the_properties_that_old_traces_are_given() {
        let set = |properties: Properties| BTreeSet::from_iter(properties.names().split_whitespace().map(String::from));
        let mut wrong = BTreeSet::new();
        for &&(name, spec) in symbols().iter().filter(|(_, spec)| spec.layer != Layer::Torch) {
            let name = &name[name.starts_with("PMPI_").into()..];
            let (row, table) = (set(spec.properties), set(Properties::of_version_1(spec.layer, name)));
            let agrees = if BEYOND_VERSION_1.contains(&name) { row.is_superset(&table) } else { row == table };
            wrong.extend((!agrees).then(|| format!("{name}: its row has {row:?}, and version 1 has {table:?}")));
        }
        assert!(wrong.is_empty(), "{wrong:#?}");
        for name in ["MPI_Ssend_init_c", "shmem_int_p", "ucp_tag_send_nbx", "HcclSend", "launch", "commtrace_copied"] {
            assert!(symbols().iter().any(|listed| listed.0 == name), "{name} is not listed");
        }
    }
}
