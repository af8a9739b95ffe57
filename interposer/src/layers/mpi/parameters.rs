//! The types of MPI's parameters. Each is passed in one integer register or stack slot, whatever the ABI, so each is a
//! word here. The upper half of a word that holds an `int` is garbage.

use commtrace_format::HandleKind;

/// What can be wrong with an argument on its own.
#[derive(Clone, Copy)]
pub enum Argument {
    Unchecked,
    Count(Count),
    Handle(HandleKind, usize),
    /// One that MPI reads or writes through, unless it is an array without elements.
    Pointer(usize),
}

impl Argument {
    /// Whether a recorded call must have it checked. Its handler checks the others, where it knows that MPI reads them.
    #[inline(always)]
    pub fn is_suspect(self) -> bool {
        matches!(self, Self::Pointer(0) | Self::Handle(HandleKind::Group | HandleKind::File, _))
    }
}

/// Lets a wrapper put its own statuses in place of `MPI_STATUS_IGNORE`.
pub trait Parameter: Copy {
    /// The C type without `const`, in the ordinary and the large-count form. The header test checks it.
    #[cfg(test)]
    const C_TYPES: [&'static str; 2];

    #[inline(always)]
    fn with_statuses(self, _: Statuses) -> Self {
        self
    }

    #[inline(always)]
    fn argument(self) -> Argument {
        Argument::Unchecked
    }
}

macro_rules! parameters {
    ($($(#[$doc:meta])* $name:ident: $($c_type:literal)|+ $(=> $argument:expr)?;)*) => {$(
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

            $(#[inline(always)]
            fn argument(self) -> Argument {
                $argument(self.0)
            })?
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
    Count: "int" | "MPI_Count" => |word| Argument::Count(Count(word));
    /// An `MPI_Aint`, `MPI_Offset` or `MPI_Count`.
    Long: "Long";
    Comm: "MPI_Comm" => |word| Argument::Handle(HandleKind::Communicator, word);
    Type: "MPI_Datatype" => |word| Argument::Handle(HandleKind::Datatype, word);
    Op: "MPI_Op" => |word| Argument::Handle(HandleKind::Operation, word);
    Win: "MPI_Win" => |word| Argument::Handle(HandleKind::Window, word);
    File: "MPI_File" => |word| Argument::Handle(HandleKind::File, word);
    Group: "MPI_Group" => |word| Argument::Handle(HandleKind::Group, word);
    Request: "MPI_Request";
    Text: "char *";
    IntPtr: "int *" => Argument::Pointer;
    Counts: "int *" | "MPI_Count *";
    Displacements: "int *" | "MPI_Aint *";
    ByteDisplacements: "MPI_Aint *";
    TypePtr: "MPI_Datatype *" => Argument::Pointer;
    CommPtr: "MPI_Comm *" => Argument::Pointer;
    GroupPtr: "MPI_Group *" => Argument::Pointer;
    OpPtr: "MPI_Op *" => Argument::Pointer;
    /// An output of any other type.
    Out: "Any" => Argument::Pointer;
    WinPtr: "MPI_Win *" => Argument::Pointer;
    FilePtr: "MPI_File *" => Argument::Pointer;
    RequestPtr: "MPI_Request *" => Argument::Pointer;
    MessagePtr: "MPI_Message *" => Argument::Pointer;
    SessionPtr: "MPI_Session *" => Argument::Pointer;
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
