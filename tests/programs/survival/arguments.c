/* Arguments that a tracer must not read, or not trust. Runs on two ranks. */
#include <unistd.h>

#include "scenario.h"

static const int ones[] = {1, 1}, one_two[] = {1, 2}, offsets[] = {0, 1};

/* With MPI_IN_PLACE, MPI ignores the counts and datatypes of that side. */
static void in_place(void) {
    int data[3] = {rank + 1, rank + 2, rank + 3};
    const int byte_offsets[] = {0, sizeof(int)};
    const MPI_Datatype types[] = {MPI_INT, MPI_INT}, none = MPI_DATATYPE_NULL;
    MPI_Request request;
    MPI_Allreduce(MPI_IN_PLACE, data, 2, MPI_INT, MPI_SUM, WORLD);
    MPI_Allgather(MPI_IN_PLACE, 777, none, data, 1, MPI_INT, WORLD);
    MPI_Allgatherv(MPI_IN_PLACE, 777, none, data, one_two, offsets, MPI_INT, WORLD);
    MPI_Alltoall(MPI_IN_PLACE, 777, none, data, 1, MPI_INT, WORLD);
    MPI_Alltoallv(MPI_IN_PLACE, NULL, NULL, none, data, ones, offsets, MPI_INT, WORLD);
    MPI_Alltoallw(MPI_IN_PLACE, NULL, NULL, NULL, data, ones, byte_offsets, types, WORLD);
    MPI_Iallgather(MPI_IN_PLACE, 777, none, data, 1, MPI_INT, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank == 0) {
        MPI_Gather(MPI_IN_PLACE, 777, none, data, 1, MPI_INT, 0, WORLD);
        MPI_Scatter(data, 1, MPI_INT, MPI_IN_PLACE, 777, none, 0, WORLD);
    } else {
        MPI_Gather(data, 1, MPI_INT, NULL, 0, none, 0, WORLD);
        MPI_Scatter(NULL, 0, none, data, 1, MPI_INT, 0, WORLD);
    }
    say("%d %d %d", data[0], data[1], data[2]);
}

/* Rank 1 passes a wild pointer and a null datatype wherever only the root's argument counts. */
static void root_only(void) {
    int mine[2] = {rank + 1, rank + 2}, storage[3] = {0}, *wild = (int *)16;
    int *all = rank ? wild : storage, count = rank ? 777 : 1;
    const int *counts = rank ? wild : one_two, *places = rank ? wild : offsets;
    MPI_Datatype type = rank ? MPI_DATATYPE_NULL : MPI_INT;
    MPI_Request request;
    MPI_Gather(mine, 1, MPI_INT, all, count, type, 0, WORLD);
    MPI_Gatherv(mine, rank + 1, MPI_INT, all, counts, places, type, 0, WORLD);
    MPI_Igatherv(mine, rank + 1, MPI_INT, all, counts, places, type, 0, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Reduce(mine, all, 1, MPI_INT, MPI_SUM, 0, WORLD);
    MPI_Scatter(all, count, type, mine, 1, MPI_INT, 0, WORLD);
    MPI_Scatterv(all, counts, places, type, mine, rank + 1, MPI_INT, 0, WORLD);
    say("%d %d", mine[0], mine[1]);
}

static void proc_null(void) {
    int out = 1, in = 2, count;
    MPI_Request requests[2];
    MPI_Message message;
    MPI_Status status;
    MPI_Send(&out, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    MPI_Isend(&out, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[0]);
    MPI_Irecv(&in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(&in, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
    MPI_Recv(&in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    say("%d from %d, count %d", in, status.MPI_SOURCE, count);
}

/* An int and a double, by their absolute addresses: one message and one broadcast of 12 bytes. */
static void bottom(void) {
    static int whole;
    static double fraction;
    MPI_Aint addresses[2];
    MPI_Datatype types[] = {MPI_INT, MPI_DOUBLE}, both;
    MPI_Get_address(&whole, &addresses[0]);
    MPI_Get_address(&fraction, &addresses[1]);
    MPI_Type_create_struct(2, ones, addresses, types, &both);
    MPI_Type_commit(&both);
    if (rank == 0) {
        whole = 7, fraction = 0.5;
        MPI_Send(MPI_BOTTOM, 1, both, 1, 0, WORLD);
    } else {
        MPI_Recv(MPI_BOTTOM, 1, both, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Bcast(MPI_BOTTOM, 1, both, 1, WORLD);
    MPI_Type_free(&both);
    say("%d %g", whole, fraction);
}

/* Every call but the first fails. */
static void invalid(void) {
    int data = 0, result;
    MPI_Comm lenient, null = MPI_COMM_NULL;
    MPI_Request request;
    MPI_Comm_split(WORLD, rank, 0, &lenient);
    /* Errors elsewhere are still fatal, so a tracer that asks MPI about a bad handle ends the job. */
    MPI_Comm_set_errhandler(lenient, MPI_ERRORS_RETURN);
    say_error("rank", MPI_Send(&data, 1, MPI_INT, 77, 0, lenient));
    say_error("count", MPI_Send(&data, -1, MPI_INT, 0, 0, lenient));
    say_error("tag", MPI_Send(&data, 1, MPI_INT, 0, -77, lenient));
    say_error("null datatype", MPI_Send(&data, 1, MPI_DATATYPE_NULL, 0, 0, lenient));
    say_error("zero datatype", MPI_Send(&data, 1, (MPI_Datatype)0, 0, 0, lenient));
    say_error("source", MPI_Irecv(&data, 1, MPI_INT, 77, 0, lenient, &request));
    say_error("root", MPI_Bcast(&data, 1, MPI_INT, 77, lenient));
    say_error("reduction", MPI_Allreduce(&data, &result, 1, MPI_INT, MPI_OP_NULL, lenient));
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    say_error("communicator", MPI_Barrier(null));
    say_error("free", MPI_Comm_free(&null));
    say_error("request count", MPI_Waitall(-1, &request, MPI_STATUSES_IGNORE));
}

/* Null pointers where MPI expects to read or write. Every call fails. */
static void null_pointers(void) {
    int data = 0;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    say_error("new request", MPI_Isend(&data, 1, MPI_INT, peer, 0, WORLD, NULL));
    say_error("request", MPI_Wait(NULL, MPI_STATUS_IGNORE));
    say_error("requests", MPI_Waitall(2, NULL, MPI_STATUSES_IGNORE));
    say_error("new communicator", MPI_Comm_dup(WORLD, NULL));
}

/* The same call sends 1, 2, 3 and 4 ints, through a handle that is freed in flight and then given out again. */
static void freed_datatype(void) {
    int out[4] = {1, 2, 3, 4}, in[4];
    for (int length = 1; length <= 4; length++) {
        MPI_Datatype type;
        MPI_Request requests[2];
        MPI_Type_contiguous(length, MPI_INT, &type);
        MPI_Type_commit(&type);
        MPI_Irecv(in, 1, type, peer, 0, WORLD, &requests[0]);
        MPI_Isend(out, 1, type, peer, 0, WORLD, &requests[1]);
        MPI_Type_free(&type);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        say("%d", in[length - 1]);
    }
}

/* The same call sends to "rank 0" of a communicator that is freed in flight: twice of both ranks, twice of one. */
static void freed_communicator(void) {
    for (int round = 0; round < 4; round++) {
        int in[2] = {0}, posted = 0, local_rank, size;
        MPI_Comm comm;
        MPI_Request requests[3];
        MPI_Comm_split(WORLD, round % 2 ? rank : 0, rank, &comm);
        MPI_Comm_rank(comm, &local_rank);
        MPI_Comm_size(comm, &size);
        for (; local_rank == 0 && posted < size; posted++)
            MPI_Irecv(&in[posted], 1, MPI_INT, posted, 0, comm, &requests[posted]);
        MPI_Isend(&peer, 1, MPI_INT, 0, 0, comm, &requests[posted++]);
        MPI_Comm_free(&comm);
        MPI_Waitall(posted, requests, MPI_STATUSES_IGNORE);
        say("%d %d", in[0], in[1]);
    }
}

/* Of two messages the second is too long. They come while MPI_Waitall waits: Open MPI 5 loses the error of a request
 * that failed before the call if statuses are ignored, so the untraced result would depend on timing. */
static void truncated(void) {
    int data[4] = {0};
    MPI_Request requests[2];
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    if (rank == 0) {
        MPI_Barrier(WORLD);
        usleep(300000);
        MPI_Send(data, 1, MPI_INT, 1, 0, WORLD);
        MPI_Send(data, 4, MPI_INT, 1, 0, WORLD);
    } else {
        MPI_Irecv(&data[0], 1, MPI_INT, 0, 0, WORLD, &requests[0]);
        MPI_Irecv(&data[1], 2, MPI_INT, 0, 0, WORLD, &requests[1]);
        MPI_Barrier(WORLD);
        say_error("truncation", MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
        say("freed: %d %d", requests[0] == MPI_REQUEST_NULL, requests[1] == MPI_REQUEST_NULL);
    }
}

/* Both receives are over before the wait, and Open MPI 5 then overlooks that one failed. */
static void truncated_early(void) {
    int data[4] = {0}, is_over = 0;
    MPI_Request requests[2];
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    if (rank == 1) {
        MPI_Irecv(&data[0], 2, MPI_INT, 0, 0, WORLD, &requests[0]);
        MPI_Irecv(&data[2], 1, MPI_INT, 0, 0, WORLD, &requests[1]);
    }
    MPI_Barrier(WORLD);
    if (rank == 0) {
        MPI_Send(data, 4, MPI_INT, 1, 0, WORLD);
        MPI_Send(data, 1, MPI_INT, 1, 0, WORLD);
        return;
    }
    while (!is_over) MPI_Request_get_status(requests[1], &is_over, MPI_STATUS_IGNORE);
    say_error("truncation", MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
    say("freed: %d", requests[0] == MPI_REQUEST_NULL);
    if (requests[1] != MPI_REQUEST_NULL) MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
}

/* Rank 0 sends itself 50,000 messages, and completes all 100,000 requests at once. */
static void many_requests(void) {
    enum { MESSAGES = 50000 };
    static int out[MESSAGES], in[MESSAGES];
    static MPI_Request requests[2 * MESSAGES];
    if (rank != 0) return;
    for (int i = 0; i < MESSAGES; i++) {
        out[i] = i;
        MPI_Irecv(&in[i], 1, MPI_INT, 0, 0, WORLD, &requests[2 * i]);
        MPI_Isend(&out[i], 1, MPI_INT, 0, 0, WORLD, &requests[2 * i + 1]);
    }
    MPI_Waitall(2 * MESSAGES, requests, MPI_STATUSES_IGNORE);
    say("all arrived: %d", memcmp(out, in, sizeof out) == 0);
}

int main(int argc, char **argv) {
    const struct scenario scenarios[] = {
        {"in_place", in_place},
        {"root_only", root_only},
        {"proc_null", proc_null},
        {"bottom", bottom},
        {"invalid", invalid},
        {"null_pointers", null_pointers},
        {"freed_datatype", freed_datatype},
        {"freed_communicator", freed_communicator},
        {"truncated", truncated},
        {"truncated_early", truncated_early},
        {"many_requests", many_requests},
    };
    return play(scenarios, LENGTH(scenarios), argv[argc - 1]);
}
