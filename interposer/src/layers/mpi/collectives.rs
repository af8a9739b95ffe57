//! Collectives. Each row gives the blocking, nonblocking and persistent forms.

use std::ffi::c_int;

use commtrace_format::{Action, Pattern};

use super::{
    amounts::{
        Offsets::{Addresses, LikeCounts},
        Shape,
        Shape::*,
        Side::{Even, Mixed, Varied},
        describe,
    },
    context::{Context, Data, Real},
    parameters::*,
    persistent::prepare_collective,
    spec, verification,
};
use crate::link::Spec;

macro_rules! fields {
    ($extra:literal $(, $in_item:literal)?) => {
        concat!(
            "comm buffer count datatype bytes recv_buffer recv_count recv_datatype recv_bytes ",
            $extra,
            " * target bytes displacement recv_bytes recv_displacement"
            $(, " ", $in_item)?
        )
    };
}

macro_rules! collectives {
    ($(
        $module:ident $(($property:ident))?: $([$blocking:ident $immediate:ident $persistent:ident])+ $(+$large:ident)? $pattern:ident $fields:expr,
        |$($parameter:ident: $type:ty),*| $shape:expr;
    )*) => {
        $(mod $module {
            use super::*;

            static BLOCKING: Spec = spec(Action::Collective, $fields, "error")
                .with_pattern(Pattern::$pattern)
                $(.having(commtrace_format::Property::$property))?;
            static IMMEDIATE: Spec = BLOCKING.with(Action::Collective, "error request");
            static PERSISTENT: Spec = BLOCKING.with(Action::Prepare, "error request");

            wrappers! {
                [$($blocking)+] $(+$large)? BLOCKING ($($parameter: $type,)* comm: Comm) => collective(comm, $shape, None);
                [$($immediate)+] $(+$large)? IMMEDIATE ($($parameter: $type,)* comm: Comm, request: RequestPtr)
                    => collective(comm, $shape, Some(request));
                [$($persistent)+] $(+$large)? PERSISTENT ($($parameter: $type,)* comm: Comm, info: Other, request: RequestPtr)
                    => collective(comm, $shape, Some(request));
            }
        })*

        #[cfg(test)]
        pub fn declarations() -> Vec<super::table::Declaration> {
            [$($module::declarations(),)* local::declarations()].concat()
        }
    };
}

collectives! {
    barrier: [Barrier Ibarrier Barrier_init] Barrier "comm", | | Shape::Barrier;
    bcast: [Bcast Ibcast Bcast_init] +c OneToAll "comm buffer count datatype bytes root",
        |buf: Buf, count: Count, ty: Type, root: Rank| Broadcast(Data(buf, count, ty), root);

    gather: [Gather Igather Gather_init] +c AllToOne fields!("root"),
        |buf: Buf, count: Count, ty: Type, to: Buf, to_count: Count, to_ty: Type, root: Rank|
        Gather(Even(Data(buf, count, ty)), Even(Data(to, to_count, to_ty)), Some(root));
    gatherv(GathersBlocks): [Gatherv Igatherv Gatherv_init] +c AllToOne fields!("root"),
        |buf: Buf, count: Count, ty: Type, to: Buf, to_counts: Counts, to_at: Displacements, to_ty: Type, root: Rank|
        Gather(Even(Data(buf, count, ty)), Varied(to, to_counts, Some(to_at), to_ty), Some(root));
    scatter: [Scatter Iscatter Scatter_init] +c OneToAll fields!("root"),
        |buf: Buf, count: Count, ty: Type, to: Buf, to_count: Count, to_ty: Type, root: Rank|
        Scatter(Even(Data(buf, count, ty)), Even(Data(to, to_count, to_ty)), root);
    scatterv(ScattersBlocks): [Scatterv Iscatterv Scatterv_init] +c OneToAll fields!("root"),
        |buf: Buf, counts: Counts, at: Displacements, ty: Type, to: Buf, to_count: Count, to_ty: Type, root: Rank|
        Scatter(Varied(buf, counts, Some(at), ty), Even(Data(to, to_count, to_ty)), root);

    allgather: [Allgather Iallgather Allgather_init] +c AllToAll fields!(""),
        |buf: Buf, count: Count, ty: Type, to: Buf, to_count: Count, to_ty: Type|
        Gather(Even(Data(buf, count, ty)), Even(Data(to, to_count, to_ty)), None);
    allgatherv(GathersBlocks): [Allgatherv Iallgatherv Allgatherv_init] +c Irregular fields!(""),
        |buf: Buf, count: Count, ty: Type, to: Buf, to_counts: Counts, to_at: Displacements, to_ty: Type|
        Gather(Even(Data(buf, count, ty)), Varied(to, to_counts, Some(to_at), to_ty), None);
    alltoall: [Alltoall Ialltoall Alltoall_init] +c AllToAll fields!(""),
        |buf: Buf, count: Count, ty: Type, to: Buf, to_count: Count, to_ty: Type|
        AllToAll(Even(Data(buf, count, ty)), Even(Data(to, to_count, to_ty)));
    alltoallv(ExchangesBlocks): [Alltoallv Ialltoallv Alltoallv_init] +c Irregular fields!(""),
        |buf: Buf, counts: Counts, at: Displacements, ty: Type, to: Buf, to_counts: Counts, to_at: Displacements, to_ty: Type|
        AllToAll(Varied(buf, counts, Some(at), ty), Varied(to, to_counts, Some(to_at), to_ty));
    alltoallw(ExchangesBlocks): [Alltoallw Ialltoallw Alltoallw_init] +c Irregular fields!("", "datatype"),
        |buf: Buf, counts: Counts, at: Displacements, types: TypePtr,
         to: Buf, to_counts: Counts, to_at: Displacements, to_types: TypePtr|
        AllToAll(Mixed(buf, counts, LikeCounts(at), types), Mixed(to, to_counts, LikeCounts(to_at), to_types));

    reduce: [Reduce Ireduce Reduce_init] +c AllToOne fields!("root reduction"),
        |from: Buf, to: Buf, count: Count, ty: Type, op: Op, root: Rank|
        Reduce { from, to: Data(to, count, ty), op, root: Some(root) };
    allreduce: [Allreduce Iallreduce Allreduce_init] +c AllToAll fields!("reduction"),
        |from: Buf, to: Buf, count: Count, ty: Type, op: Op| Reduce { from, to: Data(to, count, ty), op, root: None };
    scan: [Scan Iscan Scan_init] [Exscan Iexscan Exscan_init] +c Prefix fields!("reduction"),
        |from: Buf, to: Buf, count: Count, ty: Type, op: Op| Reduce { from, to: Data(to, count, ty), op, root: None };
    reduce_scatter_block: [Reduce_scatter_block Ireduce_scatter_block Reduce_scatter_block_init] +c AllToAll fields!("reduction"),
        |from: Buf, to: Buf, count: Count, ty: Type, op: Op| ReduceScatter { from, to: Even(Data(to, count, ty)), op };
    reduce_scatter: [Reduce_scatter Ireduce_scatter Reduce_scatter_init] +c Irregular fields!("reduction"),
        |from: Buf, to: Buf, counts: Counts, ty: Type, op: Op| ReduceScatter { from, to: Varied(to, counts, None, ty), op };

    neighbor_allgather: [Neighbor_allgather Ineighbor_allgather Neighbor_allgather_init] +c Neighbours fields!(""),
        |buf: Buf, count: Count, ty: Type, to: Buf, to_count: Count, to_ty: Type|
        Neighbours { from: Even(Data(buf, count, ty)), to: Even(Data(to, to_count, to_ty)), same_to_all: true };
    neighbor_allgatherv: [Neighbor_allgatherv Ineighbor_allgatherv Neighbor_allgatherv_init] +c Neighbours fields!(""),
        |buf: Buf, count: Count, ty: Type, to: Buf, to_counts: Counts, to_at: Displacements, to_ty: Type|
        Neighbours { from: Even(Data(buf, count, ty)), to: Varied(to, to_counts, Some(to_at), to_ty), same_to_all: true };
    neighbor_alltoall: [Neighbor_alltoall Ineighbor_alltoall Neighbor_alltoall_init] +c Neighbours fields!(""),
        |buf: Buf, count: Count, ty: Type, to: Buf, to_count: Count, to_ty: Type|
        Neighbours { from: Even(Data(buf, count, ty)), to: Even(Data(to, to_count, to_ty)), same_to_all: false };
    neighbor_alltoallv: [Neighbor_alltoallv Ineighbor_alltoallv Neighbor_alltoallv_init] +c Neighbours fields!(""),
        |buf: Buf, counts: Counts, at: Displacements, ty: Type, to: Buf, to_counts: Counts, to_at: Displacements, to_ty: Type|
        Neighbours { from: Varied(buf, counts, Some(at), ty), to: Varied(to, to_counts, Some(to_at), to_ty), same_to_all: false };
    neighbor_alltoallw: [Neighbor_alltoallw Ineighbor_alltoallw Neighbor_alltoallw_init] +c Neighbours fields!("", "datatype"),
        |buf: Buf, counts: Counts, at: ByteDisplacements, types: TypePtr,
         to: Buf, to_counts: Counts, to_at: ByteDisplacements, to_types: TypePtr|
        Neighbours {
            from: Mixed(buf, counts, Addresses(at), types),
            to: Mixed(to, to_counts, Addresses(to_at), to_types),
            same_to_all: false,
        };
}

#[inline(never)]
fn collective(mut cx: Context, real: &dyn Real, comm: Comm, shape: Shape, request: Option<RequestPtr>) -> c_int {
    let mut scratch = cx.take_scratch();
    let mut sent = (cx.abi.verifies_buffers && request.is_some()).then(Vec::new);
    let bytes = describe(&mut cx, comm, shape, [&mut scratch.args, &mut scratch.results], sent.as_mut());
    let is_persistent = cx.recording.symbol().spec.action == Action::Prepare;
    let code = match request {
        Some(request) if is_persistent => prepare_collective(&mut cx, real, &scratch.args, bytes, request),
        _ => cx.record(&scratch.args, real, request),
    };
    match sent.zip(request).filter(|_| code == 0) {
        Some((sent, request)) if is_persistent => verification::prepare(&cx, request, &sent),
        Some((sent, request)) => verification::begin_request(&mut cx, request, &sent),
        None => {}
    }
    cx.return_scratch(scratch);
    code
}

mod local {
    use super::*;

    static REDUCE: Spec = spec(Action::Local, "buffer count datatype bytes recv_buffer reduction", "error");

    wrappers! {
        [Reduce_local] +c REDUCE (from: Buf, to: Buf, count: Count, ty: Type, op: Op) => reduce(Data(from, count, ty), to, op);
    }

    fn reduce(mut cx: Context, real: &dyn Real, from: Data, to: Buf, op: Op) -> c_int {
        let [buffer, count, datatype, bytes] = cx.data(from);
        let reduction = cx.reduction_word(op);
        cx.record(&[buffer, count, datatype, bytes, to.0 as u64, reduction], real, None)
    }
}
