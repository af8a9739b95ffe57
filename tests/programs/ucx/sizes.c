/* Rank 0 sends rank 1 one message at a time, for each argument such as `fast:8192`. */
#include "peers.h"

static void send_one(const char *kind, size_t length) {
    ucp_request_param_t param = PLAIN;
    ucp_dt_iov_t pieces[] = {{data, length / 2}, {data + length / 2, length - length / 2}};
    void *buffer = data;
    if (kind[0] == 'f') param.op_attr_mask = UCP_OP_ATTR_FLAG_FAST_CMPL;
    if (kind[0] == 'm') param.op_attr_mask = UCP_OP_ATTR_FLAG_MULTI_SEND;
    if (kind[0] == 'i') param = PIECES, buffer = pieces, length = 2;
    if (kind[0] == 'g') param = generic(), length /= 4;
    OK(finish((kind[0] == 's' ? ucp_tag_send_sync_nbx : ucp_tag_send_nbx)(peers[1], buffer, length, 1, &param)));
}

int main(int argc, char **argv) {
    start(2);
    /* Until an endpoint is connected, UCX holds its messages back. */
    OK(finish(ucp_ep_flush_nbx(connect_to(1 - rank), &PLAIN)));
    for (int i = 1; i < argc; i++) {
        barrier();
        if (rank == 0) send_one(argv[i], atol(strchr(argv[i], ':') + 1));
        else OK(finish(ucp_tag_recv_nbx(worker, data, sizeof data, 1, EXACT, &PLAIN)));
    }
    return stop();
}
