//! The macro that turns a table of MPI functions into exported wrappers.
//!
//! A row reads `[Names] SPEC (parameters) => handler(arguments);`. Each name is exported as `MPI_Name` and as
//! `PMPI_Name`, because Fortran bindings call the second, and `+c` after the names adds the large-count forms. The
//! handler gets a [`Context`](super::context::Context) and the real function before its arguments. A name may be
//! followed by its [properties](commtrace_format::Property) in parentheses, as in `[Send Ssend(Synchronous)]`.

/// A wrapper's answer when no MPI is loaded: `MPI_ERR_OTHER` in two ABIs of three, and an error in all.
pub const NO_RUNTIME: std::ffi::c_int = 16;

/// A function's name and its parameters' C types.
#[cfg(test)]
pub type Declaration = (&'static str, Vec<[&'static str; 2]>);

macro_rules! wrappers {
    ($($names:tt $(+$large:ident)? $spec:ident $parameters:tt => $handler:ident $arguments:tt;)*) => {
        $(wrappers!(@row $names [$($large)?] $spec $parameters $handler $arguments);)*

        #[cfg(test)]
        pub fn declarations() -> Vec<$crate::layers::mpi::table::Declaration> {
            [$(wrappers!(@declare $names [$($large)?] $parameters)),*].concat()
        }
    };

    (@row [$($name:ident $(($($property:ident)+))?)+] $large:tt $spec:ident ($($parameter:ident: $type:ty),*) $handler:ident ($($argument:expr),*)) => {
        const _: () = {
            use $crate::link::Registers;

            #[inline(never)]
            unsafe extern "C-unwind" fn wrapper(
                a: Registers, b: Registers, c: Registers, d: Registers, $($parameter: $type),*
            ) -> std::ffi::c_int {
                let entry = $crate::link::Entry::new([a, b, c, d]);
                let Some(real) = entry.symbol.real() else { return $crate::layers::mpi::table::NO_RUNTIME };
                // Safety: it is the next function of this name, and the header test checks its parameters.
                let real = unsafe { std::mem::transmute::<usize, unsafe extern "C-unwind" fn($($type),*) -> std::ffi::c_int>(real) };
                // Safety: the program's own call, unchanged.
                let forward = move || unsafe { real($($parameter),*) };
                let record = move |answer: &$crate::sys::panics::Answer<_>| {
                    #[allow(unused_imports, reason = "some functions have no parameter")]
                    use $crate::layers::mpi::parameters::Parameter as _;
                    if false $(|| $parameter.argument().is_suspect())* {
                        $crate::layers::mpi::misuse::check_suspects(entry, &[$((stringify!($parameter), $parameter.argument())),*]);
                    }
                    let Some(context) = wrappers!(@context $handler entry) else { return forward() };
                    // Safety: the program's own call, but for statuses that it had asked to ignore.
                    let real = move |_statuses| answer.keep(unsafe {
                        real($($crate::layers::mpi::parameters::Parameter::with_statuses($parameter, _statuses)),*)
                    });
                    $crate::layers::mpi::errors::noting(entry, $handler(context, &real, $($argument),*))
                };
                $crate::sys::panics::contained(record, forward)
            }

            wrappers!(@entry $handler wrapper ($($parameter: $type),*) ($($argument),*));
            $(wrappers!(@route $handler $name [$($($property)+)?] $large $spec);)+
        };
    };

    // A hot call tries each attempt of the fast path in a function that is small enough to keep all in registers.
    (@entry hot $wrapper:ident $parameters:tt $call:tt) => {
        wrappers!(@attempt first EXPECTED_REPEAT second $parameters $call);
        wrappers!(@attempt second ANY_REPEAT third $parameters $call);
        wrappers!(@attempt third VARIATION $wrapper $parameters $call);
    };
    (@attempt $name:ident $attempt:ident $next:ident ($($parameter:ident: $type:ty),*) ($call:expr)) => {
        #[inline(never)]
        unsafe extern "C-unwind" fn $name(
            a: Registers, b: Registers, c: Registers, d: Registers, $($parameter: $type),*
        ) -> std::ffi::c_int {
            // Safety: as in the wrapper, which has found the function before any call can be a repeat.
            let real = move |real, _statuses| unsafe {
                let real = std::mem::transmute::<usize, unsafe extern "C-unwind" fn($($type),*) -> std::ffi::c_int>(real);
                real($($crate::layers::mpi::parameters::Parameter::with_statuses($parameter, _statuses)),*)
            };
            use $crate::layers::mpi::hot::{attempt, fast_path};
            match fast_path::<{ attempt::$attempt }>($crate::link::Entry::new([a, b, c, d]), real, $call) {
                Some(code) => code,
                // Safety: the same call, handed on.
                None => unsafe { $next(a, b, c, d, $($parameter),*) },
            }
        }
    };
    (@entry unrecorded $wrapper:ident ($($parameter:ident: $type:ty),*) ($($argument:expr),*)) => {
        #[inline(never)]
        unsafe extern "C-unwind" fn first(
            a: Registers, b: Registers, c: Registers, d: Registers, $($parameter: $type),*
        ) -> std::ffi::c_int {
            let entry = $crate::link::Entry::new([a, b, c, d]);
            let Some(real) = needs_no_check(entry, $($argument),*).then(|| entry.symbol.real()).flatten() else {
                // Safety: the same call, handed on.
                return unsafe { $wrapper(a, b, c, d, $($parameter),*) };
            };
            // Safety: as in the wrapper.
            let real = unsafe { std::mem::transmute::<usize, unsafe extern "C-unwind" fn($($type),*) -> std::ffi::c_int>(real) };
            // Safety: the program's own call, unchanged.
            let code = unsafe { real($($parameter),*) };
            $crate::sys::panics::caught(|| $crate::layers::mpi::errors::noting(entry, code));
            code
        }
    };
    (@entry $handler:ident $wrapper:ident $parameters:tt $arguments:tt) => {};

    // These handlers run also where nothing is recorded, or must not count as an open call, so they get the raw entry.
    (@context start_runtime $entry:ident) => { Some($entry) };
    (@context set_name $entry:ident) => { Some($entry) };
    (@context unrecorded $entry:ident) => { Some($entry) };
    (@context $handler:ident $entry:ident) => { $crate::layers::mpi::context::Context::begin_checked($entry) };

    (@route hot $name:ident $properties:tt $large:tt $spec:ident) => { wrappers!(@export $name $properties $large $spec first); };
    (@route unrecorded $name:ident $properties:tt $large:tt $spec:ident) => { wrappers!(@export $name $properties $large $spec first); };
    (@route $handler:ident $name:ident $properties:tt $large:tt $spec:ident) => { wrappers!(@export $name $properties $large $spec wrapper); };

    (@export $name:ident $properties:tt [c] $spec:ident $target:ident) => {
        wrappers!(@export $name $properties [] $spec $target);
        $crate::link::export!(concat!("MPI_", stringify!($name), "_c"), $spec having $properties, $target);
        $crate::link::export!(concat!("PMPI_", stringify!($name), "_c"), $spec having $properties, $target);
    };
    (@export $name:ident $properties:tt [] $spec:ident $target:ident) => {
        $crate::link::export!(concat!("MPI_", stringify!($name)), $spec having $properties, $target);
        $crate::link::export!(concat!("PMPI_", stringify!($name)), $spec having $properties, $target);
    };

    (@declare [$($name:ident $(($($property:ident)+))?)+] [$($large:ident)?] ($($parameter:ident: $type:ty),*)) => {{
        let types = vec![$(<$type as $crate::layers::mpi::parameters::Parameter>::C_TYPES),*];
        let forms = if stringify!($($large)?).is_empty() { 1 } else { 2 };
        [$([concat!("MPI_", stringify!($name)), concat!("MPI_", stringify!($name), "_c")]),+]
            .iter()
            .flat_map(|names| names[..forms].iter().map(|&name| (name, types.clone())))
            .collect::<Vec<_>>()
    }};
}
