//! One exported name: what it means, and the real function behind it.

use std::{
    ffi::CStr,
    ptr::null_mut,
    sync::atomic::{AtomicPtr, AtomicU16, AtomicUsize, Ordering},
};

use commtrace_format::{Action, Function, FunctionId, Layer, Pattern, Properties, Property, Reduction, Trailer};
use once_cell::race::OnceRef;

use super::lookup::find_function_guarded;

/// What a function does, and what its recorded words mean.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Spec {
    pub layer: Layer,
    pub action: Action,
    pub pattern: Pattern,
    properties: Properties,
    args: InlineText<160>,
    results: InlineText<80>,
}

impl Spec {
    pub const fn new(layer: Layer, action: Action, args: &str, results: &str) -> Self {
        let properties = if layer.enqueues() { Properties::NONE.with(Property::Enqueues) } else { Properties::NONE };
        let (args, results) = (InlineText::new(args), InlineText::new(results));
        Self { layer, action, pattern: Pattern::None, properties, args, results }
    }

    /// Whether both record the same arguments.
    pub fn has_args_of(&self, other: &Self) -> bool {
        self.args.as_str() == other.args.as_str()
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

    pub const fn with(&self, action: Action, results: &str) -> Self {
        Self { action, results: InlineText::new(results), ..*self }
    }
}

/// It holds no pointer. There are thousands, and the loader would have to relocate each in every process that starts.
#[repr(C)]
pub struct Symbol {
    real: AtomicUsize,
    id: AtomicU16,
    /// An `MPI_*_c` form, whose counts have 64 bits.
    pub has_large_counts: bool,
    is_profiling_name: bool,
    pub spec: Spec,
    /// As users know it, which for `PMPI_Send` is `MPI_Send`.
    name: InlineText<{ Trailer::NAME_BYTES }>,
    exported_name: InlineText<56>,
}

#[derive(Clone, Copy)]
struct InlineText<const CAPACITY: usize> {
    length: u8,
    /// With a NUL after the text.
    bytes: [u8; CAPACITY],
}

impl<const CAPACITY: usize> InlineText<CAPACITY> {
    const fn new(text: &str) -> Self {
        assert!(text.len() < CAPACITY);
        let mut bytes = [0; CAPACITY];
        bytes.split_at_mut(text.len()).0.copy_from_slice(text.as_bytes());
        Self { length: text.len() as u8, bytes }
    }

    fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes[..self.length.into()]).unwrap_or_default()
    }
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
        $crate::link::Symbol::new($name, &$spec)
    }};
}
pub(crate) use symbol;

impl Symbol {
    /// For [`symbol!`].
    pub const fn new(name: &str, spec: &Spec) -> Self {
        let is_profiling_name = matches!(name.as_bytes(), [b'P', b'M', b'P', b'I', b'_', ..]);
        Self {
            real: AtomicUsize::new(0),
            id: AtomicU16::new(0),
            has_large_counts: matches!(name.as_bytes(), [.., b'_', b'c']),
            is_profiling_name,
            spec: *spec,
            name: InlineText::new(name.split_at(is_profiling_name as usize).1),
            exported_name: InlineText::new(name),
        }
    }

    pub fn c_name(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.exported_name.bytes).unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.name.as_str()
    }

    #[inline(always)]
    pub fn padded_name(&self) -> &[u8; Trailer::NAME_BYTES] {
        &self.name.bytes
    }

    pub fn is_profiling_name(&self) -> bool {
        self.is_profiling_name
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
        let real = find_function_guarded(self.c_name())?;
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
        let Spec { layer, action, pattern, properties, args, results } = symbol.spec;
        let layer = RENAMED_LAYER.get().filter(|[from, _]| *from == layer).map_or(layer, |&[_, to]| to);
        let properties = Some(properties.names());
        let [name, layer, action, pattern, args, results] =
            [symbol.name(), layer.name(), action.into(), pattern.into(), args.as_str(), results.as_str()]
                .map(String::from);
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
