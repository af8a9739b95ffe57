//! The library is built without `nccl.h`, so this checks it against the header and the library of NVIDIA's wheel.

use std::{collections::BTreeSet, process::Command};

use super::{abi::*, lifecycle, operations};
use crate::layers::headers::{Check, nccl_prefix};

/// Exports that move no data and make or end no communicator, by how their names start.
const NO_COMMUNICATION: [&str; 27] = [
    "ncclCommCount",
    "ncclCommCuDevice",
    "ncclCommUserRank",
    "ncclCommQueryProperties",
    "ncclCommMemStats",
    "ncclCommGetUniqueId",
    "ncclCommRegister",
    "ncclCommDeregister",
    "ncclGetVersion",
    "ncclGetErrorString",
    "ncclGetLastError",
    "ncclMem",
    "ncclParam",
    "ncclRedOp",
    "ncclResetDebugInit",
    "ncclSetEncryption",
    "ncclWinGetUserPtr",
    // These set up the device API, whose communication is inside the program's own kernels.
    "ncclDevComm",
    "ncclTeam",
    "ncclGin",
    "ncclLLA2A",
    "ncclLsa",
    "ncclGetCft",
    "ncclGetLsa",
    "ncclGetMultimem",
    "ncclGetPeer",
    "pnccl",
];

#[test]
fn declarations_agree_with_the_header() {
    let mut check = Check::of(&["standin/rccl.h"]);
    check.declares(&[lifecycle::declarations(), operations::declarations(), operations::rccl::declarations()].concat());
    check.declares(&lifecycle::BY_VALUE);
    check.declares(&[("ncclGetVersion", &["int *"], "ncclResult_t")]);
    for name in ["ncclCommUserRank", "ncclCommCount", "ncclCommCuDevice"] {
        check.declares(&[(name, &["ncclComm_t", "int *"], "ncclResult_t")]);
    }
    for (value, (name, size)) in (0..).zip(DATATYPES) {
        check.equals(name, value);
        let bits = name.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty()).unwrap();
        assert_eq!(size, bits.parse::<u64>().unwrap() / 8, "{name}");
    }
    (0..).zip(REDUCTIONS).for_each(|(value, op)| check.equals(&format!("nccl{op:?}"), value));
    check.equals("ncclNumTypes", DATATYPES.len());
    check.equals("ncclNumOps", REDUCTIONS.len());
    check.equals("ncclInvalidUsage", INVALID_USAGE);
    check.equals("ncclInProgress", IN_PROGRESS);
    check.equals("NCCL_SPLIT_NOCOLOR", NO_COLOR);
    check.equals("sizeof(ncclUniqueId)", size_of::<UniqueId>());
    check.equals("alignof(ncclUniqueId)", align_of::<UniqueId>());
    check.equals("sizeof(ncclWaitSignalDesc_t)", wait::SIZE);
    check.field("ncclWaitSignalDesc_t", "opCnt", wait::COUNT, 4);
    check.field("ncclWaitSignalDesc_t", "peer", wait::PEER, 4);
    check.field("ncclConfig_t", "size", 0, 8);
    check.field("ncclConfig_t", "version", config::VERSION, 4);
    check.field("ncclConfig_t", "commName", config::NAME, 8);
    check.run();
}

#[test]
fn every_communication_function_of_the_library_is_wrapped() {
    let listing = Command::new("nm")
        .args(["-D", "--defined-only", "-j"])
        .arg(nccl_prefix().join("lib/libnccl.so.2"))
        .output()
        .unwrap();
    let listing = String::from_utf8(listing.stdout).unwrap();
    let exported: BTreeSet<_> =
        listing.lines().filter(|name| !NO_COMMUNICATION.iter().any(|start| name.starts_with(start))).collect();
    let wrapped = [lifecycle::declarations(), operations::declarations(), lifecycle::BY_VALUE.to_vec()].concat();
    assert_eq!(exported, wrapped.iter().map(|&(name, ..)| name).collect());
}
