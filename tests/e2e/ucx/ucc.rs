//! UCC, beneath Open MPI and by itself.

use super::{assert_counts, fates};
use crate::harness::{Mpi, Recording, Slice, dataset::Dataset, ucx};

const MPI: Mpi = Mpi::OpenMpi5;

fn over_ucc(program: &str) -> Recording {
    Recording::of_job(format!("{program} over UCC"), |dir| {
        let mut job = MPI.launch(3, MPI.compile(&format!("ucx/{program}"), &[], dir));
        ucx::use_ucx(&mut job).envs([("OMPI_MCA_coll_ucc_enable", "1"), ("OMPI_MCA_coll_ucc_priority", "100")]);
        job
    })
}

#[test]
#[ignore = "Debian has no UCC; scripts/test-extended runs it"]
fn mpi_over_ucc_over_ucx() {
    let job = over_ucc("collectives.c");
    assert_eq!(job.report.number("/calls"), 3 * 10 + 2);
    assert_eq!(fates(&job.report)[1..], [0; 4]);
    let timeline = job.timeline();
    let is_within =
        |inner: &Slice, outer: &Slice| inner.rank == outer.rank && outer.begin <= inner.begin && inner.end <= outer.end;
    for (name, arguments) in [
        ("MPI_Alltoall", "collective=alltoall bytes=3000"),
        ("MPI_Allgather", "collective=allgather bytes=6000"),
        ("MPI_Allreduce", "collective=allreduce bytes=3000 reduction=sum datatype=UCC_DT_INT32"),
        ("MPI_Bcast", "collective=bcast bytes=1024 root=0"),
    ] {
        let call = timeline.call(0, name);
        let post =
            timeline.category("ucc").find(|post| post.name == "ucc_collective_post" && is_within(post, call)).unwrap();
        post.assert_args(arguments);
        assert!(post.arg("comm").unwrap().ends_with("size 3"));
        assert!(timeline.category("ucx").any(|inner| is_within(inner, post) && inner.depth == 2), "{name}");
        let request = timeline.category("ucc_request").find(|request| is_within(request, call));
        assert_eq!(request.is_some(), post.arg("request").is_some(), "{name}");
    }
}

#[test]
#[ignore = "Debian has no UCC; scripts/test-extended runs it"]
fn a_program_that_calls_ucc_itself() {
    let job = Recording::of_job("direct.c".into(), |dir| MPI.launch(2, MPI.compile("ucc/direct.c", &["-lucc"], dir)));
    let bytes = 2 * 2 * 24 + (40 + 80) + (3 + 4);
    let expected = [("ucc_collective_init", 8, 0), ("ucc_collective_post", 10, bytes), ("ucc_team_create_post", 2, 0)];
    assert_counts(&job.report, &expected);
    assert_eq!(fates(&job.report)[1..], [0; 4]);
    let transfers = job.report.0["functions"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|row| row["name"].as_str().unwrap().starts_with("ucp_tag"));
    assert!(transfers.clone().count() > 0 && transfers.clone().all(|row| row["calls"] == row["inner_calls"]));
    // No rank is through the barrier before the other has entered it.
    let timeline = job.timeline();
    let entered =
        timeline.category("ucc").filter(|post| post.arg("collective") == Some("barrier")).map(|post| post.begin).max();
    let last = timeline.category("ucc_request").max_by_key(|request| request.end).unwrap();
    assert!(Some(last.end) > entered, "{last:?}");
}

#[test]
#[ignore = "Debian has no UCC; scripts/test-extended runs it"]
fn a_reduction_writes_only_what_its_rank_gets() {
    let job = over_ucc("reductions.c");
    let graph = Dataset::export(&job.trace, &["--no-fold", "--layer", "ucc"]);
    let written = |within: &str, rank| {
        let nodes =
            (0..graph.nodes.len()).filter(|&node| graph.own(node)["within"] == within && graph.rank(node) == rank);
        nodes.filter_map(|node| graph.nodes[node]["dst_slice"]["len"].as_u64()).max()
    };
    assert_eq!([0, 1, 2].map(|rank| written("MPI_Reduce", rank)), [None, Some(120), None]);
    assert_eq!([0, 1, 2].map(|rank| written("MPI_Reduce_scatter_block", rank)), [Some(40); 3]);
}
