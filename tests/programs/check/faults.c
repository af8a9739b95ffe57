/* faults NAME...: runs each scenario with its fault. With no name it runs the correct twin of every one. On 3 ranks.
 * A comment names each line that a finding must name. */
#include <commtrace.h>
#include <mpi.h>
#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

static int rank, wrong, out[1 << 18], in[1 << 18], exposed[16];
static MPI_Request requests[2];
static MPI_Win window;

static void open_window(void) { MPI_Win_create(exposed, sizeof exposed, sizeof(int), MPI_INFO_NULL, WORLD, &window); }

static void receives_first(void) {
    if (rank == 0 && !wrong) MPI_Send(out, 1, MPI_INT, 1, 0, WORLD);
    if (rank < 2) MPI_Recv(in, 1, MPI_INT, 1 - rank, 0, WORLD, IGNORE); /* receives_first */
    if (rank == 1) MPI_Send(out, 1, MPI_INT, 0, 0, WORLD);
    MPI_Barrier(WORLD);
}

static void large_sends(void) {
    if (!wrong) MPI_Irecv(in, 1 << 18, MPI_INT, (rank + 2) % 3, 0, WORLD, requests);
    MPI_Send(out, 1 << 18, MPI_INT, (rank + 1) % 3, 0, WORLD); /* large_sends */
    MPI_Wait(requests, IGNORE);
}

/* Rank 0 has what it needs of rank 2, so only rank 1 holds it back. */
static void all_of(void) {
    if (rank == 0) {
        for (int peer = 1; peer < 3; peer++) MPI_Irecv(in + peer, 1, MPI_INT, peer, 0, WORLD, requests + peer - 1);
        if (!wrong) MPI_Send(out, 1, MPI_INT, 1, 0, WORLD);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE); /* all_of */
    }
    if (rank == 1) MPI_Recv(in, 1, MPI_INT, 0, 0, WORLD, IGNORE);
    if (rank > 0) MPI_Send(out, 1, MPI_INT, 0, 0, WORLD);
    while (rank == 2 && wrong) pause();
}

static void polling(void) {
    int done = 0;
    if (rank == 1 && !wrong) MPI_Send(out, 1, MPI_INT, 0, 0, WORLD);
    if (rank == 0) {
        MPI_Irecv(in, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, requests);
        while (!done) MPI_Test(requests, &done, IGNORE); /* polling */
    }
    MPI_Barrier(WORLD);
}

/* One of the loop's two requests is long over. */
static void half_polled(void) {
    int done[2] = {0};
    MPI_Irecv(in, 1, MPI_INT, (rank + 2) % 3, 0, WORLD, requests);
    MPI_Isend(out, 1, MPI_INT, (rank + 1) % 3, wrong, WORLD, requests + 1);
    while (!done[0] || !done[1]) usleep(1000), MPI_Test(requests, done, IGNORE), MPI_Test(requests + 1, done + 1, IGNORE); /* half_polled */
}

static void epoch(void) {
    MPI_Group world, peer;
    open_window();
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 1, (int[]){rank == 0}, &peer);
    if (rank == 0) {
        MPI_Win_post(peer, 0, window);
        if (!wrong) MPI_Send(out, 1, MPI_INT, 1, 0, WORLD);
        MPI_Win_wait(window); /* epoch */
    } else if (rank == 1) {
        MPI_Win_start(peer, 0, window);
        MPI_Recv(in, 1, MPI_INT, 0, 0, WORLD, IGNORE);
        MPI_Win_complete(window);
    }
    MPI_Win_free(&window);
}

static void lock(void) {
    open_window();
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 2, 0, window);
        MPI_Put(out, 1, MPI_INT, 2, 0, 1, MPI_INT, window);
        MPI_Win_flush(2, window);
        MPI_Send(out, 1, MPI_INT, 1, 0, WORLD);
        if (!wrong) MPI_Win_unlock(2, window);
        MPI_Recv(in, 1, MPI_INT, 1, 0, WORLD, IGNORE); /* lock */
    } else if (rank == 1) {
        MPI_Recv(in, 1, MPI_INT, 0, 0, WORLD, IGNORE);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 2, 0, window);
        MPI_Put(out, 1, MPI_INT, 2, 0, 1, MPI_INT, window);
        MPI_Win_unlock(2, window);
        MPI_Send(out, 1, MPI_INT, 0, 0, WORLD);
    }
    MPI_Win_free(&window);
}

static void sleeps(void) {
    while (rank == 1 && wrong) pause();
    MPI_Allreduce(out, in, 1, MPI_INT, MPI_SUM, WORLD); /* sleeps */
}

static void leaves(void) {
    if (rank == 2 && !wrong) MPI_Send(out, 1, MPI_INT, 0, 0, WORLD);
    if (rank == 0) MPI_Recv(in, 1, MPI_INT, 2, 0, WORLD, IGNORE); /* leaves */
}

static void exits(void) {
    if (rank == 1 && wrong) usleep(300000), exit(3);
    MPI_Barrier(WORLD); /* exits */
}

static void crashes(void) {
    if (rank == 1 && wrong) usleep(300000), signal(SIGSEGV, SIG_DFL), raise(SIGSEGV);
    MPI_Barrier(WORLD); /* crashes */
}

/* Rank 0 crashes inside a call. Rank 1, for which the others wait, is merely computing, and is slow to be ended. */
static void crashes_inside(void) {
    if (wrong) signal(SIGTERM, SIG_IGN);
    if (rank == 1 && wrong) sleep(30);
    if (rank == 0 && wrong) usleep(300000), signal(SIGSEGV, SIG_DFL), MPI_Reduce_local(out, (void *)8, 1, MPI_INT, MPI_SUM);
    MPI_Barrier(WORLD);
}

/* Each of these has a communicator of its own, since only the first mismatch on one is told. */
static MPI_Comm own(void) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    return comm;
}

static void other_reduction(void) {
    MPI_Allreduce(out, in, 1, MPI_INT, rank == 2 && wrong ? MPI_MAX : MPI_SUM, own()); /* other_reduction */
}

static void other_root(void) { MPI_Bcast(in, 0, MPI_INT, rank == 2 && wrong, own()); /* other_root */ }

static void other_size(void) {
    MPI_Gather(out, rank == 1 && wrong ? 1 : 2, MPI_INT, in, 2, MPI_INT, 0, own()); /* other_size */
}

static void other_block(void) {
    const int counts[] = {1, 2, 3}, places[] = {0, 4, 8};
    MPI_Gatherv(out, rank == 2 && wrong ? 1 : rank + 1, MPI_INT, in, counts, places, MPI_INT, 0, own()); /* other_block */
}

static void empty_block(void) {
    const int counts[] = {1, 1, wrong ? 0 : 1}, places[] = {0, 4, 8}, ones[] = {1, 1, 1};
    MPI_Comm comm = own();
    MPI_Alltoallv(out, rank == 0 ? counts : ones, places, MPI_INT, in, rank == 2 ? (int[]){!wrong, 1, 1} : ones, places, MPI_INT, comm);
    MPI_Gatherv(rank == 1 ? MPI_IN_PLACE : out, 1, MPI_INT, in, counts, places, MPI_INT, 1, comm); /* empty_block */
}

static void other_numbers(void) {
    MPI_Bcast(in, 4, rank != 1 ? MPI_INT : wrong ? MPI_FLOAT : MPI_INT32_T, 0, own()); /* other_numbers */
}

static void unreceived(void) {
    MPI_Comm comm = own();
    if (rank == 0) MPI_Send(out, 1, MPI_INT, 2, 9, comm); /* unreceived */
    if (rank == 2 && !wrong) MPI_Recv(in, 1, MPI_INT, 0, 9, comm, IGNORE);
}

static void overflow_on(MPI_Comm comm) {
    if (rank == 0) MPI_Send(out, 8, MPI_INT, 1, 0, comm);
    if (rank == 1) MPI_Recv(in, wrong ? 4 : 9, MPI_INT, 0, 0, comm, IGNORE); /* overflow */
}
static void overflow(void) { overflow_on(own()); }
static void fatal_overflow(void) { overflow_on(WORLD); }

static void wildcard_after(int sender_sleeps, int receiver_sleeps) {
    int found;
    if (rank == 0) usleep(sender_sleeps), MPI_Send(out, 8, MPI_INT, 1, 0, WORLD);
    if (rank != 1) return;
    usleep(receiver_sleeps), MPI_Iprobe(0, 1, WORLD, &found, IGNORE);
    MPI_Irecv(in, wrong ? 4 : 9, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, requests); /* wildcard */
    MPI_Wait(requests, IGNORE);
}
static void early_wildcard(void) { wildcard_after(50000, 0); }
static void late_wildcard(void) { wildcard_after(0, 50000); }

static void other_type(void) {
    MPI_Datatype sent, received;
    const MPI_Aint at[] = {0, 8};
    MPI_Type_create_struct(2, (int[]){2, 1}, at, (MPI_Datatype[]){MPI_INT, MPI_DOUBLE}, &sent);
    MPI_Type_create_struct(2, (int[]){2, 1}, at, (MPI_Datatype[]){MPI_INT32_T, wrong ? MPI_INT64_T : MPI_DOUBLE}, &received);
    MPI_Type_commit(&sent), MPI_Type_commit(&received);
    if (rank == 0) MPI_Send(out, 2, sent, 1, 0, WORLD);
    if (rank == 1) MPI_Recv(in, 2, received, 0, 0, WORLD, IGNORE); /* other_type */
}

static void leak(void) {
    if (rank == 1) MPI_Isend(out, 1, MPI_INT, 0, 0, WORLD, requests); /* leak */
    if (rank == 0) MPI_Recv(in, 1, MPI_INT, 1, 0, WORLD, IGNORE);
    if (rank == 1 && !wrong) MPI_Request_free(requests);
}

/* Both sends have one handle, and the second is completed. */
static void shared_leak(void) {
    if (rank == 1) MPI_Isend(out, 1, MPI_INT, 0, 0, WORLD, requests); /* shared_leak */
    if (rank == 1) MPI_Isend(out, 1, MPI_INT, 0, 0, WORLD, requests + 1), MPI_Wait(requests + 1, IGNORE);
    for (int i = 0; i < 2 && rank == 0; i++) MPI_Recv(in, 1, MPI_INT, 1, 0, WORLD, IGNORE);
    if (rank == 1 && !wrong) MPI_Request_free(requests);
}

static void buffered(void) {
    if (rank == 1 && !wrong) MPI_Recv(in, 1, MPI_INT, 0, 0, WORLD, IGNORE);
    if (rank < 2) MPI_Send(out, 1, MPI_INT, 1 - rank, 0, WORLD); /* buffered */
    if (rank == 0 || (rank == 1 && wrong)) MPI_Recv(in, 1, MPI_INT, 1 - rank, 0, WORLD, IGNORE);
}

static void bad_rank(void) {
    MPI_Comm comm = own();
    if (rank == 1) MPI_Send(out, 1, MPI_INT, wrong ? 3 : MPI_PROC_NULL, 0, comm); /* bad_rank */
}

static void aliased(void) {
    if (rank == 2) MPI_Sendrecv(in, 4, MPI_INT, 2, 0, in + (wrong ? 3 : 4), 4, MPI_INT, 2, 0, WORLD, IGNORE); /* aliased */
}

/* The window is half of the array, so that nothing is really harmed. */
static void past_window(void) {
    MPI_Win_create(exposed, sizeof exposed / 2, sizeof(int), MPI_INFO_NULL, WORLD, &window);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    MPI_Win_fence(0, window);
    if (rank == 0) MPI_Put(out, 2, MPI_INT, 1, wrong ? 7 : 6, 2, MPI_INT, window); /* past_window */
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
}

/* Two columns of one matrix share no byte. Two blocks of it share a corner. */
static void in_flight(void) {
    MPI_Datatype types[2];
    MPI_Type_vector(4, 1, 4, MPI_INT, types);
    MPI_Type_create_subarray(2, (int[]){4, 4}, (int[]){2, 2}, (int[]){2, wrong ? 0 : 1}, MPI_ORDER_C, MPI_INT, types + 1);
    MPI_Type_commit(types), MPI_Type_commit(types + 1);
    if (rank == 0) {
        MPI_Irecv(in, 1, types[0], 1, 0, WORLD, requests);
        MPI_Irecv(in, 1, types[1], 2, 0, WORLD, requests + 1); /* in_flight */
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    } else {
        MPI_Send(out, 4, MPI_INT, 0, 0, WORLD);
    }
}

static void racing_puts(void) {
    open_window();
    MPI_Win_fence(0, window);
    MPI_Accumulate(out, 2, MPI_INT, 0, 8, 2, MPI_INT, MPI_SUM, window);
    if (rank == 1) MPI_Put(out, 2, MPI_INT, 0, 0, 2, MPI_INT, window);
    if (!wrong) MPI_Win_fence(0, window);
    if (rank == 2) MPI_Get(in, 2, MPI_INT, 0, 1, 2, MPI_INT, window); /* racing_puts */
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
}

/* Every rank makes progress until the job is killed, though one is always late. */
static void busy(void) {
    for (int step = 0; wrong; step++) usleep(rank == 1 ? 20000 : 0), MPI_Barrier(WORLD);
}

static void checkpoint(void) { usleep(wrong ? 1500000 : 0); }

int main(int argc, char **argv) {
#define S(name) {#name, name}
    const struct { const char *name; void (*run)(void); } all[] = {
        S(receives_first), S(large_sends), S(all_of), S(polling), S(epoch), S(lock), S(sleeps), S(leaves), S(exits), S(crashes),
        S(crashes_inside), S(other_reduction), S(other_root), S(other_size), S(other_block), S(unreceived), S(overflow),
        S(fatal_overflow), S(other_type), S(leak), S(buffered), S(bad_rank), S(aliased), S(past_window), S(in_flight),
        S(racing_puts), S(half_polled), S(shared_leak), S(empty_block), S(other_numbers), S(early_wildcard), S(late_wildcard), S(busy), S(checkpoint)};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    wrong = argc > 1;
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        for (int word = wrong; word < argc; word++) {
            if (wrong && strcmp(argv[word], all[i].name)) continue;
            MPI_Barrier(WORLD);
            all[i].run();
        }
    return MPI_Finalize();
}
