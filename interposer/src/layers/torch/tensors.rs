//! The sizes and types of a kernel's tensors, by the C functions that torch exports for compiled models.

use std::sync::atomic::{AtomicUsize, Ordering};

use commtrace_format::{Datatype, Definition};

use super::signature::Tensors;
use crate::{
    link::{ask::call, find_function, intercept::Intercepted, table::read},
    record::{define_once, define_text},
    sys::{HandleCache, hash},
};

/// Each is repeated in every segment of the trace. Later shapes are not recorded.
const MAX_SHAPES: usize = 1024;
const CPU: i32 = 0;
const TENSOR_BYTES: usize = 8;
const VECTOR_BYTES: usize = 24;
const UINT8: i32 = 0;

/// The values of `c10::ScalarType`, which saved models rely on.
const TYPES: [(i32, &str, u64); 22] = [
    (UINT8, "uint8", 1),
    (1, "int8", 1),
    (2, "int16", 2),
    (3, "int32", 4),
    (4, "int64", 8),
    (5, "float16", 2),
    (6, "float32", 4),
    (7, "float64", 8),
    (8, "complex32", 4),
    (9, "complex64", 8),
    (10, "complex128", 16),
    (11, "bool", 1),
    (15, "bfloat16", 2),
    (23, "float8_e5m2", 1),
    (24, "float8_e4m3fn", 1),
    (25, "float8_e5m2fnuz", 1),
    (26, "float8_e4m3fnuz", 1),
    (27, "uint16", 2),
    (28, "uint32", 4),
    (29, "uint64", 8),
    (44, "float8_e8m0fnu", 1),
    (45, "float4_e2m1fn_x2", 1),
];

/// Whether torch has the functions, and gives its types the expected values.
pub fn can_be_read() -> bool {
    let find = |name: String| find_function(&std::ffi::CString::new(name).ok()?);
    // Safety: each of these takes nothing, and returns an `int32_t`.
    let value = |name| Some(unsafe { crate::link::ask::call_with_words(find(name)?, []) } as i32);
    ["numel", "dtype", "dim", "sizes", "device_type"].iter().all(|it| find(format!("aoti_torch_get_{it}")).is_some())
        && value("aoti_torch_device_type_cpu".into()) == Some(CPU)
        && value("aoti_torch_dtype_float32".into()).is_some()
        && TYPES
            .iter()
            .all(|(number, name, _)| value(format!("aoti_torch_dtype_{name}")).is_none_or(|it| it == *number))
}

/// Asks torch for one fact about the `at::Tensor` at an address.
macro_rules! ask {
    ($fact:literal, $tensor:expr, $type:ty) => {{
        let mut value: $type = 0;
        // Safety: the function takes a tensor and a place for a value of this type. It throws nothing.
        let error = unsafe { call!(concat!("aoti_torch_get_", $fact), $tensor, &raw mut value) };
        (error.map(|error| error as i32) == Some(0)).then_some(value)
    }};
}

/// The ids that a thread has looked up.
#[derive(Default)]
pub struct Ids {
    types: HandleCache<(u64, u64)>,
    shapes: HandleCache<u64>,
}

/// The tensors of one parameter, together.
#[derive(Clone, Copy, Default)]
pub struct Amount {
    /// The first, or 0 if there is none or its type is not known.
    first: usize,
    tensors: usize,
    /// Tensors of several types count as bytes.
    pub datatype: u64,
    pub count: u64,
    pub bytes: u64,
    /// The tensors differ in size.
    pub is_uneven: bool,
}

/// Calls `visit` with the address of each tensor of the parameter at `word`.
#[inline(always)]
fn for_each(call: &Intercepted, (held, word): (Tensors, usize), mut visit: impl FnMut(usize)) {
    // Safety: the signature says what the word points to. An `ArrayRef` is an address and a length, and a vector starts
    // with the addresses of its first item and of its end.
    let pair = |address: usize| unsafe { read::<[usize; 2]>(address) };
    let mut array = |[first, length]: [usize; 2]| (0..length).for_each(|index| visit(first + index * TENSOR_BYTES));
    match held {
        Tensors::One => array([call.word(word), 1]),
        Tensors::Array => array([call.word(word), call.word(word + 1)]),
        Tensors::ArrayReference => array(pair(call.word(word))),
        Tensors::Lists => {
            let [first, end] = pair(call.word(word));
            let lists = (first..end).step_by(VECTOR_BYTES).map(pair);
            lists.for_each(|[first, end]| array([first, (end - first) / TENSOR_BYTES]));
        }
    }
}

impl Ids {
    /// Its id and its size, or zeros.
    #[inline(always)]
    fn datatype(&mut self, value: i32) -> (u64, u64) {
        *self.types.get(value as u32 as usize, || {
            let &(_, name, size) = TYPES.iter().find(|it| it.0 == value)?;
            let (name, extent) = (format!("torch.{name}"), size as i64);
            let id = hash(&name);
            define_once(id, || Definition::Datatype(Datatype { id, name, size, extent, ..Datatype::default() }));
            Some((id, size))
        })
    }

    #[inline(always)]
    pub fn amount(&mut self, call: &Intercepted, parameter: (Tensors, usize)) -> Amount {
        let (mut sum, mut is_mixed) = (Amount::default(), false);
        for_each(call, parameter, |tensor| {
            let (datatype, size) = ask!("dtype", tensor, i32).map_or((0, 0), |value| self.datatype(value));
            let count = ask!("numel", tensor, u64).unwrap_or(0);
            if sum.tensors == 0 {
                // An undefined tensor has no type, and torch logs an error when it is asked for its device.
                (sum.first, sum.datatype) = (if size > 0 { tensor } else { 0 }, datatype);
            }
            is_mixed |= datatype != sum.datatype;
            sum.is_uneven |= count.wrapping_mul(sum.tensors as u64) != sum.count;
            (sum.tensors, sum.count) = (sum.tensors + 1, sum.count.wrapping_add(count));
            sum.bytes = sum.bytes.saturating_add(count.saturating_mul(size));
        });
        if is_mixed { Amount { datatype: self.datatype(UINT8).0, count: sum.bytes, ..sum } } else { sum }
    }

    /// The id of a text such as `[3, 4]`, if the amount is one tensor.
    #[inline(always)]
    pub fn shape(&mut self, amount: &Amount) -> Option<u64> {
        static DEFINED: AtomicUsize = AtomicUsize::new(0);
        let tensor = Some(amount.first).filter(|&first| first != 0 && amount.tensors == 1)?;
        let (length, sizes) = (ask!("dim", tensor, usize)?, ask!("sizes", tensor, usize)?);
        // Safety: the tensor has so many sizes there, and the caller keeps it alive.
        let sizes = || (0..length).map(|index| unsafe { read::<i64>(sizes + 8 * index) });
        let key = sizes()
            .fold(length as u64, |key, size| (key.rotate_left(23) ^ size as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let key = key as usize >> 1;
        let has_space = || DEFINED.load(Ordering::Relaxed) < MAX_SHAPES;
        let define = || {
            has_space().then(|| DEFINED.fetch_add(1, Ordering::Relaxed))?;
            Some(define_text(&format!("{:?}", Vec::from_iter(sizes()))))
        };
        Some(*self.shapes.get(key, define))
    }
}

impl Amount {
    pub fn is_on_device(&self) -> bool {
        self.first != 0 && ask!("device_type", self.first, i32).is_some_and(|device| device != CPU)
    }
}
