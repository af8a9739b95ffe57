//! The macro that turns a table of MPI functions into exported wrappers.
//!
//! A row reads `[Names] SPEC (parameters) => handler(arguments);`. Each name is exported as `MPI_Name` and as
//! `PMPI_Name`, because Fortran bindings call the second, and `+c` after the names adds the large-count forms. The
//! handler gets a [`Context`](super::context::Context) and the real function before its arguments.

/// A wrapper's answer when no MPI is loaded: `MPI_ERR_OTHER` in two ABIs of three, and an error in all.
pub const NO_RUNTIME: std::ffi::c_int = 16;

/// A function's name and its parameters' C types.
#[cfg(test)]
pub type Declaration = (&'static str, Vec<[&'static str; 2]>);

macro_rules! wrappers {
    ($($names:tt $(+$large:ident)? $spec:ident $parameters:tt => $handler:ident $arguments:tt;)*) => {
        $(wrappers!(@row $names [$($large)?] $spec $parameters $handler $arguments);)*

        #[cfg(test)]
        pub fn declarations() -> Vec<$crate::mpi::table::Declaration> {
            [$(wrappers!(@declare $names [$($large)?] $parameters)),*].concat()
        }
    };

    (@row [$($name:ident)+] $large:tt $spec:ident ($($parameter:ident: $type:ty),*) $handler:ident ($($argument:expr),*)) => {
        const _: () = {
            use $crate::link::Registers;

            unsafe extern "C-unwind" fn wrapper(
                a: Registers, b: Registers, c: Registers, d: Registers, $($parameter: $type),*
            ) -> std::ffi::c_int {
                let entry = $crate::link::Entry::new([a, b, c, d]);
                let Some(real) = entry.symbol.real() else { return $crate::mpi::table::NO_RUNTIME };
                // Safety: it is the next function of this name, and the header test checks its parameters.
                let real = unsafe { std::mem::transmute::<usize, unsafe extern "C-unwind" fn($($type),*) -> std::ffi::c_int>(real) };
                let Some(context) = wrappers!(@context $handler entry) else {
                    // Safety: the program's own call, unchanged.
                    return unsafe { real($($parameter),*) };
                };
                // Safety: the program's own call, but for statuses that it had asked to ignore.
                let real = move |_statuses| unsafe {
                    real($($crate::mpi::parameters::Parameter::with_statuses($parameter, _statuses)),*)
                };
                $handler(context, &real, $($argument),*)
            }

            $(wrappers!(@export $name $large $spec);)+
        };
    };

    // These handlers run also where nothing is recorded, or must not count as an open call, so they get the raw entry.
    (@context start_runtime $entry:ident) => { Some($entry) };
    (@context learn_datatypes $entry:ident) => { Some($entry) };
    (@context $handler:ident $entry:ident) => { $crate::mpi::context::Context::begin($entry) };

    (@export $name:ident [c] $spec:ident) => {
        wrappers!(@export $name [] $spec);
        $crate::link::export!(concat!("MPI_", stringify!($name), "_c"), $spec, wrapper);
        $crate::link::export!(concat!("PMPI_", stringify!($name), "_c"), $spec, wrapper);
    };
    (@export $name:ident [] $spec:ident) => {
        $crate::link::export!(concat!("MPI_", stringify!($name)), $spec, wrapper);
        $crate::link::export!(concat!("PMPI_", stringify!($name)), $spec, wrapper);
    };

    (@declare [$($name:ident)+] [$($large:ident)?] ($($parameter:ident: $type:ty),*)) => {{
        let types = vec![$(<$type as $crate::mpi::parameters::Parameter>::C_TYPES),*];
        let forms = if stringify!($($large)?).is_empty() { 1 } else { 2 };
        [$([concat!("MPI_", stringify!($name)), concat!("MPI_", stringify!($name), "_c")]),+]
            .iter()
            .flat_map(|names| names[..forms].iter().map(|&name| (name, types.clone())))
            .collect::<Vec<_>>()
    }};
}
