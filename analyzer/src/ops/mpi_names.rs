//! The names of MPI's constants, and what they mean.

use commtrace_format::{HandleKind, Reduction};

pub(crate) fn reduction_name(reduction: Reduction) -> String {
    if reduction == Reduction::NoOp {
        "MPI_NO_OP".into()
    } else {
        format!("MPI_{}", <&str>::from(reduction).to_uppercase())
    }
}

pub(crate) fn null_name(kind: HandleKind) -> &'static str {
    match kind {
        HandleKind::Communicator => "MPI_COMM_NULL",
        HandleKind::Window => "MPI_WIN_NULL",
        HandleKind::Datatype => "MPI_DATATYPE_NULL",
        HandleKind::Group => "MPI_GROUP_NULL",
        HandleKind::Operation => "MPI_OP_NULL",
        HandleKind::Request => "MPI_REQUEST_NULL",
        HandleKind::File => "MPI_FILE_NULL",
    }
}

/// The argument that an error of this class is about.
pub(crate) fn argument_of(class: &str) -> Option<&'static str> {
    Some(match class.strip_prefix("MPI_ERR_")? {
        "BUFFER" => "buffer",
        "COUNT" => "count",
        "TYPE" => "datatype",
        "TAG" => "tag",
        "COMM" => "communicator",
        "RANK" => "rank",
        "REQUEST" => "request",
        "ROOT" => "root",
        "GROUP" => "group",
        "OP" => "operation",
        "TOPOLOGY" => "communicator's topology",
        "DIMS" => "dimensions",
        "TRUNCATE" => "receive buffer, which is too small",
        "WIN" => "window",
        "ASSERT" => "assertion",
        "LOCKTYPE" => "lock type",
        "DISP" | "RMA_RANGE" => "displacement",
        "SIZE" => "size",
        "INFO" => "info",
        "FILE" => "file",
        _ => return None,
    })
}
