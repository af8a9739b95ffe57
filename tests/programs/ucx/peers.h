/* Processes that know each other's UCX addresses, with no MPI and no launcher. They start UCX in the order of their
 * ranks. Each prints what it observes, so that a traced run can be compared with one that is not. */
#include <assert.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

enum { MAX_PEERS = 3, BYTE = ucp_dt_make_contig(1) };
#define EXACT ((ucp_tag_t)-1)
#define OK(call) assert((call) == UCS_OK)
#define SAY(format, ...) dprintf(STDOUT_FILENO, "%d: " format "\n", rank, ##__VA_ARGS__)

static struct {
    atomic_int started, arrivals;
    char addresses[MAX_PEERS][4096];
    /* For a program's own use. */
    char notice[4096];
} *board;

static int rank, size, barriers;
static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h peers[MAX_PEERS];
static char data[4 << 20];

static inline void progress(void) {
    if (!ucp_worker_progress(worker)) sched_yield();
}

static inline void barrier(void) {
    board->arrivals++;
    for (barriers++; board->arrivals < barriers * size;) progress();
}

static inline void start(int processes) {
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (size = processes, rank = size - 1; rank > 0 && fork();) rank--;
    alarm(100);
    while (board->started < rank) usleep(1000);
    ucp_params_t params = {
        .field_mask = UCP_PARAM_FIELD_FEATURES,
        .features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_STREAM | UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64};
    /* MODIFY holds names and values for ucp_config_modify, with spaces between them. */
    ucp_config_t *config = NULL;
    if (getenv("MODIFY")) {
        OK(ucp_config_read("OWN", NULL, &config));
        for (char *name = strtok(strdup(getenv("MODIFY")), " "); name; name = strtok(NULL, " "))
            OK(ucp_config_modify(config, name, strtok(NULL, " ")));
    }
    OK(ucp_init(&params, config, &context));
    ucp_worker_params_t threading = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                     .thread_mode = getenv("MULTI") ? UCS_THREAD_MODE_MULTI : UCS_THREAD_MODE_SINGLE};
    OK(ucp_worker_create(context, &threading, &worker));
    ucp_address_t *address;
    size_t length;
    OK(ucp_worker_get_address(worker, &address, &length));
    memcpy(board->addresses[rank], address, length);
    ucp_worker_release_address(worker, address);
    board->started++;
    barrier();
}

static inline ucp_ep_h connect_to(int peer) {
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = (void *)board->addresses[peer]};
    OK(ucp_ep_create(worker, &params, &peers[peer]));
    return peers[peer];
}

/* Waits for a request, if there is one, and frees it. */
static inline ucs_status_t finish(ucs_status_ptr_t request) {
    if (!UCS_PTR_IS_PTR(request)) return UCS_PTR_STATUS(request);
    ucs_status_t status;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) progress();
    ucp_request_free(request);
    return status;
}

static const ucp_request_param_t PLAIN;

static inline int stop(void) {
    barrier();
    for (int peer = 0; peer < size; peer++)
        if (peers[peer]) finish(ucp_ep_close_nbx(peers[peer], &PLAIN));
    barrier();
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    int failed = 0;
    for (int status; rank == 0 && wait(&status) > 0;) failed |= status;
    return failed != 0;
}

/* A generic datatype whose elements take 4 bytes each when packed. */
static inline void *start_packing(void *unused, const void *buffer, size_t count) { return (void *)count; }
static inline void *start_unpacking(void *unused, void *buffer, size_t count) { return (void *)count; }
static inline size_t packed_size(void *count) { return 4 * (size_t)count; }
static inline size_t pack(void *count, size_t offset, void *to, size_t room) {
    size_t length = packed_size(count) - offset < room ? packed_size(count) - offset : room;
    memset(to, 7, length);
    return length;
}
static inline ucs_status_t unpack(void *count, size_t offset, const void *from, size_t length) { return UCS_OK; }
static inline void end_packing(void *count) {}

static inline ucp_request_param_t generic(void) {
    static ucp_datatype_t datatype;
    ucp_generic_dt_ops_t ops = {start_packing, start_unpacking, packed_size, pack, unpack, end_packing};
    if (!datatype) OK(ucp_dt_create_generic(&ops, NULL, &datatype));
    return (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE, .datatype = datatype};
}

static const ucp_request_param_t PIECES = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE, .datatype = UCP_DATATYPE_IOV};
