//! The types of MPI's parameters. Each is passed in one integer register or stack slot, whatever the ABI, so each is a
//! word here. The upper half of a word that holds an `int` is garbage.

/// Lets a wrapper put its own statuses in place of `MPI_STATUS_IGNORE`.
pub trait Parameter: Copy {
    /// The C type without `const`, in the ordinary and the large-count form. The header test checks it.
    #[cfg(test)]
    const C_TYPES: [&'static str; 2];

    #[inline(always)]
    fn with_statuses(self, _: Statuses) -> Self {
        self
    }
}

macro_rules! parameters {
    ($($(#[$doc:meta])* $name:ident: $($c_type:literal)|+;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub struct $name(pub usize);

        impl Parameter for $name {
            #[cfg(test)]
            const C_TYPES: [&'static str; 2] = {
                let types = [$($c_type),+];
                [types[0], types[types.len() - 1]]
            };
        }
    )*};
}

parameters! {
    /// A parameter that is only passed on.
    Other: "Any";
    Buf: "void *";
    Int: "int";
    Rank: "int";
    Tag: "int";
    Count: "int" | "MPI_Count";
    /// An `MPI_Aint`, `MPI_Offset` or `MPI_Count`.
    Long: "Long";
    Comm: "MPI_Comm";
    Type: "MPI_Datatype";
    Op: "MPI_Op";
    Win: "MPI_Win";
    File: "MPI_File";
    Request: "MPI_Request";
    Text: "char *";
    IntPtr: "int *";
    Counts: "int *" | "MPI_Count *";
    Displacements: "int *" | "MPI_Aint *";
    ByteDisplacements: "MPI_Aint *";
    TypePtr: "MPI_Datatype *";
    CommPtr: "MPI_Comm *";
    WinPtr: "MPI_Win *";
    FilePtr: "MPI_File *";
    RequestPtr: "MPI_Request *";
    MessagePtr: "MPI_Message *";
    SessionPtr: "MPI_Session *";
}

/// One status or an array of them. A row that only passes its status on declares it as [`Other`].
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Statuses(pub usize);

impl Statuses {
    /// For forwarding a call that has no such parameter.
    pub const NONE: Self = Self(0);
}

impl Parameter for Statuses {
    #[cfg(test)]
    const C_TYPES: [&'static str; 2] = ["MPI_Status *"; 2];

    #[inline(always)]
    fn with_statuses(self, statuses: Statuses) -> Self {
        statuses
    }
}

impl Int {
    #[inline(always)]
    pub fn get(self) -> i32 {
        self.0 as i32
    }

    #[inline(always)]
    pub fn word(self) -> u64 {
        i64::from(self.get()) as u64
    }

    /// The length of an array. MPI reports a negative one; we only must not read by it.
    #[inline(always)]
    pub fn length(self) -> usize {
        self.get().max(0) as usize
    }
}

/// Element `index` of an array of the program's, or zero if the pointer is null, which MPI may report as an error.
///
/// # Safety
/// MPI's rules for this call say that the element exists.
#[inline(always)]
pub unsafe fn element<T: Default>(array: usize, index: usize) -> T {
    if array == 0 {
        return T::default();
    }
    // Safety: the caller vouches for it.
    unsafe { std::ptr::with_exposed_provenance::<T>(array).add(index).read_unaligned() }
}

impl Text {
    /// # Safety
    /// MPI has accepted it as a string.
    pub unsafe fn get(self) -> String {
        // Safety: the caller vouches for it.
        let text =
            (self.0 != 0).then(|| unsafe { std::ffi::CStr::from_ptr(std::ptr::with_exposed_provenance(self.0)) });
        text.unwrap_or_default().to_string_lossy().into_owned()
    }
}
