/* The UCX loops whose cost is measured, from a worker to itself. It takes turns as loop.c does.
 *
 *     ucx_loop 1 tags   ucp_tag_recv_nbx, ucp_tag_send_nbx and the receive's callback and ucp_request_free, per operation
 *     ucx_loop 1 put    ucp_put_nbx
 *     ucx_loop 1 idle   ucp_worker_progress with nothing to do
 */
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <ucp/api/ucp.h>

enum { OPERATIONS = 60000 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static void received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *is_done) {
    *(int *)is_done = 1;
}

int main(int argc, char **argv) {
    static double from, to;
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_address_t *address;
    ucp_ep_h self;
    ucp_mem_h memory;
    ucp_rkey_h key;
    void *packed;
    size_t length;
    ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA};
    ucp_mem_map_params_t target = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH, .address = &to, .length = sizeof to};
    if (ucp_init(&features, NULL, &context) || ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker) ||
        ucp_worker_get_address(worker, &address, &length) ||
        ucp_ep_create(worker, &(ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address}, &self) ||
        ucp_mem_map(context, &target, &memory) || ucp_rkey_pack(context, memory, &packed, &length) ||
        ucp_ep_rkey_unpack(self, packed, &key))
        return 1;

    int is_done, is_idle = !strcmp(argv[2], "idle"), is_put = !strcmp(argv[2], "put");
    ucp_request_param_t plain = {0}, calling = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA, .cb.recv = received, .user_data = &is_done};
    while (getchar() != EOF) {
        double begin = now();
        for (int i = 0; is_idle && i < OPERATIONS; i++) ucp_worker_progress(worker);
        for (int i = 0; is_put && i < OPERATIONS; i++)
            if (ucp_put_nbx(self, &from, sizeof from, (uint64_t)&to, key, &plain)) return 1;
        for (int i = 0; !is_idle && !is_put && i < OPERATIONS / 2; i++) {
            is_done = 0;
            void *request = ucp_tag_recv_nbx(worker, &to, sizeof to, 7, -1, &calling);
            if (ucp_tag_send_nbx(self, &from, sizeof from, 7, &plain)) return 1;
            while (!is_done) ucp_worker_progress(worker);
            ucp_request_free(request);
        }
        printf("result %f %d 0\n", (now() - begin) / OPERATIONS, is_idle ? 0 : OPERATIONS);
        fflush(stdout);
    }
    return 0;
}
