//! What the MPI standard requires, for each thing that `check` finds.

use serde::{Deserialize, Serialize};

use super::Kind;

macro_rules! rules {
    ($($rule:ident $kind:ident $section:literal $text:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub(crate) enum Rule {
            $($rule,)*
        }

        impl Rule {
            pub(crate) fn kind(self) -> Kind {
                match self {
                    $(Self::$rule => Kind::$kind,)*
                }
            }

            pub(crate) fn sentence(self) -> &'static str {
                match self {
                    $(Self::$rule => concat!($text, " (MPI 4.1, section ", $section, ")."),)*
                }
            }
        }
    };
}

rules! {
    FatalError FailedCall "2.8" "A call must be correct, and by default an error in one ends the job",
    IgnoredError FailedCall "9.3" "A call that returns an error need not have done its work, so the program must look at the code",
    Lifetime FailedCall "11.2" "Apart from a few queries, calls must come between MPI_Init and MPI_Finalize",
    Count InvalidArgument "3.2.2" "A count must not be negative",
    Buffer InvalidArgument "3.2.2" "A buffer must hold the elements that its count and datatype describe",
    Pointer InvalidArgument "2.3" "An argument that MPI reads or writes must point to memory",
    Tag InvalidArgument "3.2.3" "A tag must lie between 0 and MPI_TAG_UB, and only a receive may give MPI_ANY_TAG",
    Root InvalidArgument "6.1" "A root must be a rank of the communicator",
    Handle InvalidArgument "2.5.1" "A handle must stand for an object that has been made and not freed",
    Commit InvalidArgument "5.1.9" "A datatype must be committed before data is moved with it",
    Reduction InvalidArgument "6.9.2" "Each predefined operation is defined only for some of the predefined datatypes",
    Accumulation InvalidArgument "12.3.4" "An accumulate takes a predefined operation, and data of one predefined type that suits it",
    Displacements InvalidArgument "6.5" "Counts, datatypes and displacements must not make a collective write any byte twice",
    Overlap InvalidArgument "5.1.11" "A datatype that is received into must not name any byte twice",
    Color InvalidArgument "7.4.2" "A color must not be negative, unless it is MPI_UNDEFINED",
    Window InvalidArgument "12.2.1" "A window needs a size that is not negative, memory of that size, and a positive displacement unit",
    Assertion InvalidArgument "12.5.5" "Each synchronisation call takes only the assertions that are listed for it",
    Rank InvalidTask "3.2.3" "A rank must lie in the group, and only a receive may give MPI_ANY_SOURCE",
    Aliasing InvalidTask "2.3" "An argument that a call writes must not overlap any other",
    WindowRange InvalidTask "12.3.1" "An access must lie inside its target's window",
    Epoch EpochError "12.5" "An access must lie in an epoch that is open to its target, and the epochs of one kind on a window must not overlap",
    RequestEpoch EpochError "12.3.5" "An access with a request is allowed only under a lock",
    Lock EpochError "12.5.3" "Each lock must be taken once, and be released by the call that matches it",
    Flush EpochError "12.5.4" "A flush is allowed only under a lock on its target",
    OpenEpoch EpochError "12.2.5" "A rank must have closed all of its epochs on a window before it frees that",
    TrueAssertion EpochError "12.5.5" "An assertion must be true, and some must be given by all ranks of a synchronisation or by none",
    Types TypeMismatch "3.3.1" "Data must be received as the same sequence of basic types that it was sent as",
    AccessTypes TypeMismatch "12.3.1" "The two sides of an access must have the same sequence of basic types, and the data must fit",
    ThreadLevel ThreadError "11.2.1" "A program may call MPI from its threads only as far as the granted thread level allows",
    ThreadCollectives ThreadError "11.6.2" "A rank's collectives on one communicator must have an order, so its threads must not make them at once",
    ThreadFinalize ThreadError "11.6.2" "All threads must have finished their calls before MPI_Finalize",
    SendBuffer MemoryConflict "3.7.2" "A buffer must not be changed until the operation that sends from it is complete",
    Conflict MemoryConflict "3.7.2 and 12.7" "Memory that an operation writes must not be used by another until the first is complete",
    Collectives CollectiveMismatch "6.14" "All ranks of a communicator must call its collectives in one order, with arguments that agree",
    Deadlock Deadlock "3.5" "A blocking call may wait until its partner's call is made, so no rank may need that call to return first",
    Buffering PotentialDeadlock "3.5" "A program must not rely on MPI to buffer its standard sends",
    Partner MissingRank "11.2.2" "Every rank must take its part in the communication of the others, and then call MPI_Finalize",
    Fit Truncation "3.2.4" "A message must fit the buffer of its receive",
    Received UnmatchedMessage "11.2.2" "Every message must be received before MPI_Finalize",
    Completed RequestLeak "11.2.2" "Every request must be completed or freed before MPI_Finalize",
    Freed ResourceLeak "2.5.1" "An object takes up MPI's resources until the program frees it",
    Race MessageRace "3.5" "Messages from different senders may match a wildcard receive in any order",
}

impl Rule {
    /// For a kind that stands for one rule, or for one above all.
    pub(crate) fn of_kind(kind: Kind) -> Option<Self> {
        use Rule::*;
        let general = [
            FatalError,
            Types,
            Conflict,
            Collectives,
            Deadlock,
            Buffering,
            Partner,
            Fit,
            Received,
            Completed,
            Freed,
            Race,
        ];
        general.into_iter().find(|rule| rule.kind() == kind)
    }
}
