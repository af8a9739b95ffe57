//! The macro that turns a table of C functions into exported wrappers, where all arguments and results are words.
//!
//! A row reads `[names] SPEC (parameter: "C type", ...) -> "C type" [replaced] => handler(arguments);`. The handler
//! gets the [`Entry`](super::Entry) and the real function before its arguments. That function takes new values for the
//! `replaced` parameters. The module that has the table names its layer's `route`, which says what to call and whether
//! the handler is to run. The C types are for the test against the headers. A name may be followed by its
//! [properties](commtrace_format::Property) in parentheses.
//!
//! A row may end in `, first fast_path`. That is tried first with the same arguments, in a function of its own that is
//! small enough to keep all in registers. It answers only for a call that the handler has recorded before, and
//! catches its own panics.

/// A function's name, the C types of its parameters, and that of its result.
#[cfg(test)]
pub type Declaration = (&'static str, &'static [&'static str], &'static str);

pub enum Route {
    Record(usize),
    Pass(usize),
    /// There is no such function, so the call fails with this.
    Fail(usize),
}

/// After a panic the call is passed on.
#[inline(always)]
pub fn route_caught(entry: &super::Entry, route: impl FnOnce(&super::Entry) -> Route) -> Route {
    crate::sys::panics::caught(|| route(entry))
        .unwrap_or_else(|| entry.symbol.real().map_or(Route::Fail(usize::MAX), Route::Pass))
}

macro_rules! word_wrappers {
    ($([$($name:ident $(($($property:ident)+))?)+] $spec:ident $parameters:tt -> $result:literal $replaced:tt => $handler:ident $arguments:tt $(, first $first:ident)?;)*) => {
        $(const _: () = {
            $crate::link::table::word_wrappers!(@wrapper wrapper $parameters $replaced $handler $arguments);
            $crate::link::table::word_wrappers!(@export [$($name [$($($property)+)?])+] $spec wrapper $parameters $replaced [$($first)?] $arguments);
        };)*

        #[cfg(test)]
        pub fn declarations() -> Vec<$crate::link::table::Declaration> {
            vec![$($((stringify!($name), $crate::link::table::word_wrappers!(@types $parameters), $result)),+),*]
        }
    };

    (@wrapper $wrapper:ident ($($parameter:ident: $type:literal),*) [$($replaced:ident)*] $handler:ident ($($argument:expr),*)) => {
        use $crate::link::{Registers, table::Route};

        #[inline(never)]
        unsafe extern "C-unwind" fn $wrapper(
            a: Registers, b: Registers, c: Registers, d: Registers, $($parameter: usize),*
        ) -> usize {
            let entry = $crate::link::Entry::new([a, b, c, d]);
            let real = $crate::link::table::word_wrappers!(@real ($($parameter)*) [$($replaced)*]);
            match $crate::link::table::route_caught(&entry, route) {
                Route::Record(address) => $crate::sys::panics::contained(
                    move |answer| $handler(entry, move |replaced| answer.keep(real(address, replaced)), $($argument),*),
                    move || real(address, [$($replaced),*]),
                ),
                Route::Pass(address) => real(address, [$($replaced),*]),
                Route::Fail(error) => error,
            }
        }
    };

    (@real ($($parameter:ident)*) [$($replaced:ident)*]) => {
        move |real: usize, [$($replaced),*]: [usize; _]| {
            type Function = unsafe extern "C-unwind" fn($($parameter: usize),*) -> usize;
            // Safety: it is the next function of this name, and the header test checks its parameters. A handler
            // replaces them only with ones that mean the same.
            unsafe { std::mem::transmute::<usize, Function>(real)($($parameter),*) }
        }
    };

    (@export [$($name:ident $properties:tt)+] $spec:ident $target:ident $parameters:tt $replaced:tt [] $arguments:tt) => {
        $($crate::link::export!(stringify!($name), $spec having $properties, $target);)+
    };
    (@export $names:tt $spec:ident $wrapper:ident ($($parameter:ident: $type:literal),*) $replaced:tt [$first:ident] ($($argument:expr),*)) => {
        unsafe extern "C-unwind" fn first(
            a: Registers, b: Registers, c: Registers, d: Registers, $($parameter: usize),*
        ) -> usize {
            let entry = $crate::link::Entry::new([a, b, c, d]);
            let real = $crate::link::table::word_wrappers!(@real ($($parameter)*) $replaced);
            match $first(entry, move |replaced| real(entry.symbol.resolved_real(), replaced), $($argument),*) {
                Some(returned) => returned,
                // Safety: the same call, handed on.
                None => unsafe { $wrapper(a, b, c, d, $($parameter),*) },
            }
        }
        $crate::link::table::word_wrappers!(@export $names $spec first () [] [] ());
    };

    (@types ($($parameter:ident: $type:literal),*)) => { &[$($type),*] };
}
pub(crate) use word_wrappers;

/// The real function, with all of the call's arguments bound but `N`.
pub trait Real<const N: usize>: Fn([usize; N]) -> usize {}
impl<const N: usize, F: Fn([usize; N]) -> usize> Real<N> for F {}

/// # Safety
/// `address` is that of a `T`.
#[inline(always)]
pub unsafe fn read<T: Copy>(address: usize) -> T {
    // Safety: the caller vouches for it.
    unsafe { std::ptr::with_exposed_provenance::<T>(address).read_unaligned() }
}

/// The address of something that the real function is to read or write.
#[inline(always)]
pub fn address_of<T>(value: &mut T) -> usize {
    std::ptr::from_mut(value).expose_provenance()
}
