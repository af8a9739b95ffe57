/* Calls UCC itself, with MPI only to exchange addresses: a persistent allreduce of 6 ints twice, a gather of 5 doubles to
 * rank 1, an alltoallv in which rank r gives each rank r + 1 bytes, and a barrier whose callback frees it. */
#include <assert.h>
#include <mpi.h>
#include <sched.h>
#include <stdlib.h>
#include <ucc/api/ucc.h>
#include <unistd.h>

#define OK(call) assert((call) == UCC_OK)

static ucc_context_h context;
static ucc_team_h team;

static ucc_status_t exchange(void *own, void *all, size_t size, void *unused, void **request) {
    *request = malloc(sizeof(MPI_Request));
    MPI_Iallgather(own, size, MPI_BYTE, all, size, MPI_BYTE, MPI_COMM_WORLD, *request);
    return UCC_OK;
}

static ucc_status_t test_exchange(void *request) {
    int done;
    MPI_Test(request, &done, MPI_STATUS_IGNORE);
    return done ? UCC_OK : UCC_INPROGRESS;
}

static ucc_status_t free_exchange(void *request) { return free(request), UCC_OK; }

static void progress(void) { ucc_context_progress(context), sched_yield(); }

static void run(ucc_coll_args_t args, int times) {
    ucc_coll_req_h request;
    OK(ucc_collective_init(&args, &request, team));
    while (times--) {
        OK(ucc_collective_post(request));
        while (ucc_collective_test(request) == UCC_INPROGRESS) progress();
    }
    OK(ucc_collective_finalize(request));
}

static void free_when_done(void *request, ucc_status_t status) {
    OK(ucc_collective_finalize(*(ucc_coll_req_h *)request));
    *(ucc_coll_req_h *)request = NULL;
}

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    ucc_oob_coll_t oob = {exchange, test_exchange, free_exchange, NULL, size, rank};
    ucc_lib_h library;
    ucc_lib_config_h library_config;
    ucc_context_config_h context_config;
    OK(ucc_lib_config_read(NULL, NULL, &library_config));
    OK(ucc_init(&(ucc_lib_params_t){.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE}, library_config, &library));
    OK(ucc_context_config_read(library, NULL, &context_config));
    OK(ucc_context_create(library, &(ucc_context_params_t){.mask = UCC_CONTEXT_PARAM_FIELD_OOB, .oob = oob}, context_config, &context));
    OK(ucc_team_create_post(&context, 1, &(ucc_team_params_t){.mask = UCC_TEAM_PARAM_FIELD_OOB, .oob = oob}, &team));
    while (ucc_team_create_test(team) == UCC_INPROGRESS) progress();

    static int out[100], in[100];
    out[0] = rank + 1;
    run((ucc_coll_args_t){.mask = UCC_COLL_ARGS_FIELD_FLAGS, .flags = UCC_COLL_ARGS_FLAG_PERSISTENT, .coll_type = UCC_COLL_TYPE_ALLREDUCE,
                          .src.info = {out, 6, UCC_DT_INT32}, .dst.info = {in, 6, UCC_DT_INT32}, .op = UCC_OP_MAX}, 2);
    assert(in[0] == size);
    run((ucc_coll_args_t){.coll_type = UCC_COLL_TYPE_GATHER, .root = 1, .src.info = {out, 5, UCC_DT_FLOAT64},
                          .dst.info = {in, rank == 1 ? 5 * size : 12345, UCC_DT_FLOAT64}}, 1);
    uint32_t given[] = {rank + 1, rank + 1}, got[] = {1, 2}, places[] = {0, 8};
    run((ucc_coll_args_t){.coll_type = UCC_COLL_TYPE_ALLTOALLV, .src.info_v = {out, (void *)given, (void *)places, UCC_DT_UINT8},
                          .dst.info_v = {in, (void *)got, (void *)places, UCC_DT_UINT8}}, 1);
    static ucc_coll_req_h request;
    ucc_coll_args_t barrier = {.mask = UCC_COLL_ARGS_FIELD_CB, .coll_type = UCC_COLL_TYPE_BARRIER, .cb = {free_when_done, &request}};
    if (rank == 1) usleep(100000);
    OK(ucc_collective_init(&barrier, &request, team));
    OK(ucc_collective_post(request));
    while (request) progress();

    while (ucc_team_destroy(team) == UCC_INPROGRESS) progress();
    OK(ucc_context_destroy(context));
    OK(ucc_finalize(library));
    MPI_Finalize();
    return 0;
}
