//! The exported names: each family for each of its types.

use super::{
    families::*,
    wrapper::{Element, Routine, Vector, wrapper},
};
use crate::link::{export, symbol};

/// `$result` is what the wrapper returns: a word, or a floating-point register.
macro_rules! routine {
    ([$($part:expr),+] $family:ident $element:expr, $has_context:literal, $result:ty) => {
        const _: () = {
            static ROUTINE: Routine = Routine {
                symbol: symbol!(concat!($($part),+), $family.spec),
                kind: $family.kind,
                roles: Roles::new($family.roles),
                element: $element,
                has_context: $has_context,
            };
            export!(concat!($($part),+), keeping_first_float ROUTINE, wrapper::<$result>);

            #[cfg(test)]
            #[used]
            #[unsafe(link_section = "shmem_routines")]
            static LISTED: &Routine = &ROUTINE;
        };
    };
}

/// A row reads `form [types] ["name" FAMILY, ...];`. A name follows `shmem_` and the type. In the `contextual` form it
/// also follows `shmem_ctx_` and the type. A size in bits, or `mem`, stands in the middle of a name.
macro_rules! routines {
    ($($form:ident [$($type:tt)+] $names:tt;)*) => { $($(routines!(@type $type $form $names);)+)* };

    (@type none $form:ident [$($name:literal $family:ident),+]) => {
        $(routines!(@form $form [$name] $family Element::integer(1), usize);)+
    };
    (@type mem $form:ident [$($name:literal $($end:literal)? $family:ident),+]) => {
        $(routines!(@form $form [$name, "mem" $(, $end)?] $family Element::integer(1), usize);)+
    };
    (@type $bits:literal $form:ident [$($name:literal $($end:literal)? $family:ident),+]) => {
        $(routines!(@form $form [$name, $bits $(, $end)?] $family Element::integer($bits / 8), usize);)+
    };
    (@type $type:ident $form:ident [$($name:literal $family:ident),+]) => {
        $(routines!(@typed $type $form [stringify!($type), "_", $name] $family);)+
    };

    (@typed float $form:ident $parts:tt $family:ident) => { routines!(@floating 4 $form $parts $family); };
    (@typed double $form:ident $parts:tt $family:ident) => { routines!(@floating 8 $form $parts $family); };
    (@typed longdouble $form:ident $parts:tt $family:ident) => { routines!(@floating 16 $form $parts $family); };
    (@typed $type:ident $form:ident $parts:tt $family:ident) => {
        routines!(@form $form $parts $family Element::integer(size_of_type(stringify!($type))), usize);
    };

    (@floating $size:literal $form:ident $parts:tt GET_ONE) => { routines!(@form $form $parts GET_ONE Element::floating($size), Vector); };
    (@floating $size:literal $form:ident $parts:tt READ) => { routines!(@form $form $parts READ Element::floating($size), Vector); };
    (@floating $size:literal $form:ident $parts:tt ATOMIC_1) => { routines!(@form $form $parts ATOMIC_1 Element::floating($size), Vector); };
    (@floating $size:literal $form:ident $parts:tt $family:ident) => { routines!(@form $form $parts $family Element::floating($size), usize); };

    (@form plain [$($part:expr),+] $family:ident $element:expr, $result:ty) => {
        routine!(["shmem_", $($part),+] $family $element, false, $result);
    };
    (@form contextual [$($part:expr),+] $family:ident $element:expr, $result:ty) => {
        routine!(["shmem_", $($part),+] $family $element, false, $result);
        routine!(["shmem_ctx_", $($part),+] $family $element, true, $result);
    };
}

const fn size_of_type(name: &str) -> u8 {
    match name.as_bytes() {
        b"char" | b"schar" | b"uchar" | b"int8" | b"uint8" => 1,
        b"short" | b"ushort" | b"int16" | b"uint16" => 2,
        b"int" | b"uint" | b"int32" | b"uint32" => 4,
        b"complexd" => 16,
        _ => 8,
    }
}

routines! {
    contextual [
        char schar short int long longlong uchar ushort uint ulong ulonglong int8 int16 int32 int64 uint8 uint16 uint32
        uint64 size ptrdiff float double longdouble
    ] [
        "put" PUT, "put_nbi" PUT_LATER, "iput" STRIDED_PUT, "put_signal" PUT_SIGNAL,
        "put_signal_nbi" PUT_SIGNAL_LATER, "p" PUT_ONE, "get" GET, "get_nbi" GET_LATER, "iget" STRIDED_GET, "g" GET_ONE
    ];
    contextual [mem 8 16 32 64 128] [
        "put" PUT, "put" "_nbi" PUT_LATER, "put" "_signal" PUT_SIGNAL, "put" "_signal_nbi" PUT_SIGNAL_LATER,
        "get" GET, "get" "_nbi" GET_LATER
    ];
    contextual [8 16 32 64 128] ["iput" STRIDED_PUT, "iget" STRIDED_GET];

    contextual [int long longlong uint ulong ulonglong int32 int64 uint32 uint64 size ptrdiff float double] [
        "atomic_fetch" READ, "atomic_set" UPDATE_1, "atomic_swap" ATOMIC_1,
        "atomic_fetch_nbi" READ_LATER, "atomic_swap_nbi" FETCH_LATER_1
    ];
    contextual [int long longlong uint ulong ulonglong int32 int64 uint32 uint64 size ptrdiff] [
        "atomic_inc" UPDATE_0, "atomic_fetch_inc" ATOMIC_0, "atomic_add" UPDATE_1, "atomic_fetch_add" ATOMIC_1,
        "atomic_compare_swap" ATOMIC_2, "atomic_fetch_inc_nbi" FETCH_LATER_0, "atomic_fetch_add_nbi" FETCH_LATER_1,
        "atomic_compare_swap_nbi" FETCH_LATER_2
    ];
    contextual [int long longlong uint ulong ulonglong int32 int64 uint32 uint64] [
        "atomic_and" UPDATE_1, "atomic_or" UPDATE_1, "atomic_xor" UPDATE_1,
        "atomic_fetch_and" ATOMIC_1, "atomic_fetch_or" ATOMIC_1, "atomic_fetch_xor" ATOMIC_1
    ];
    contextual [uint ulong ulonglong int32 int64 uint32 uint64]
        ["atomic_fetch_and_nbi" FETCH_LATER_1, "atomic_fetch_or_nbi" FETCH_LATER_1, "atomic_fetch_xor_nbi" FETCH_LATER_1];
    plain [int long longlong float double] ["fetch" READ, "set" UPDATE_1, "swap" ATOMIC_1];
    plain [int long longlong] ["inc" UPDATE_0, "finc" ATOMIC_0, "add" UPDATE_1, "fadd" ATOMIC_1, "cswap" ATOMIC_2];

    plain [short int long longlong ushort uint ulong ulonglong int32 int64 uint32 uint64 size ptrdiff] [
        "wait_until" WAIT, "wait_until_all" WAIT, "wait_until_any" WAIT_ANY, "wait_until_some" WAIT_ANY,
        "wait_until_all_vector" WAIT, "wait_until_any_vector" WAIT_ANY, "wait_until_some_vector" WAIT_ANY,
        "test" TEST, "test_all" TEST, "test_any" TEST_ANY, "test_some" TEST_SOME,
        "test_all_vector" TEST, "test_any_vector" TEST_ANY, "test_some_vector" TEST_SOME
    ];
    plain [short int long longlong] ["wait" WAIT, "and_to_all" AND, "or_to_all" OR, "xor_to_all" XOR];
    plain [none] ["wait" WAIT, "signal_wait_until" WAIT, "set_lock" SET_LOCK, "clear_lock" CLEAR_LOCK, "test_lock" TEST_LOCK];
    contextual [none] ["fence" ORDER, "quiet" QUIET];

    plain [none] [
        "barrier_all" BARRIER_ALL, "sync_all" SYNC_ALL, "barrier" BARRIER, "sync" SYNC, "sync_deprecated" SYNC,
        "team_sync" TEAM_BARRIER, "team_split_strided" TEAM_SPLIT, "team_split_2d" TEAM_SPLIT
    ];
    plain [32 64]
        ["broadcast" BROADCAST, "collect" COLLECT, "fcollect" FIXED_COLLECT, "alltoall" EXCHANGE, "alltoalls" STRIDED_EXCHANGE];
    plain [short int long longlong float double longdouble] ["max_to_all" MAX, "min_to_all" MIN];
    plain [short int long longlong float double longdouble complexf complexd] ["sum_to_all" SUM, "prod_to_all" PROD];
    plain [
        mem char schar short int long longlong uchar ushort uint ulong ulonglong int8 int16 int32 int64 uint8 uint16
        uint32 uint64 size ptrdiff float double longdouble
    ] [
        "broadcast" TEAM_BROADCAST, "collect" TEAM_COLLECT, "fcollect" TEAM_FIXED_COLLECT, "alltoall" TEAM_EXCHANGE,
        "alltoalls" TEAM_STRIDED_EXCHANGE
    ];
    plain [
        char schar short int long longlong uchar ushort uint ulong ulonglong int8 int16 int32 int64 uint8 uint16 uint32
        uint64 size ptrdiff float double longdouble
    ] ["max_reduce" TEAM_MAX, "min_reduce" TEAM_MIN, "sum_reduce" TEAM_SUM, "prod_reduce" TEAM_PROD];
    plain [complexf complexd] ["sum_reduce" TEAM_SUM, "prod_reduce" TEAM_PROD];
    plain [int longlong uchar ushort uint ulong ulonglong int8 int16 int32 int64 uint8 uint16 uint32 uint64 size]
        ["and_reduce" TEAM_AND, "or_reduce" TEAM_OR, "xor_reduce" TEAM_XOR];

    plain [none] [
        "malloc" MALLOC, "malloc_with_hints" MALLOC, "calloc" CALLOC, "align" REALLOC, "realloc" REALLOC, "free" FREE,
        "init" START, "init_thread" START, "finalize" FINALIZE, "global_exit" EXIT,
        "ctx_create" CREATE_WORLD_CONTEXT, "team_create_ctx" CREATE_CONTEXT, "ctx_destroy" DESTROY_CONTEXT
    ];
}

routine!(["start_pes"] START Element::integer(1), false, usize);
routine!(["shmalloc"] MALLOC Element::integer(1), false, usize);
routine!(["shmemalign"] REALLOC Element::integer(1), false, usize);
routine!(["shrealloc"] REALLOC Element::integer(1), false, usize);
routine!(["shfree"] FREE Element::integer(1), false, usize);
// What Open MPI calls at the exit of a program that has not finalized.
routine!(["oshmem_shmem_finalize"] FINALIZE Element::integer(1), false, usize);
