/* Rank 0 writes 100, 200 and 300 bytes to a stream. Rank 1 reads 250, then 50, and takes the rest as it comes. It
 * answers with one tagged message of 40 bytes.
 *
 * They connect by worker address, or with an argument through a listener's `request` or `accept` handler. */
#include <arpa/inet.h>

#include "peers.h"

static void on_request(ucp_conn_request_h request, void *unused) {
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST, .conn_request = request};
    OK(ucp_ep_create(worker, &params, &peers[0]));
}

static void on_accept(ucp_ep_h ep, void *place) { *(ucp_ep_h *)place = ep; }

static void connect_by_socket(int accepts) {
    struct sockaddr_in any_port = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    ucp_listener_h listener;
    if (rank == 1) {
        ucp_listener_params_t params = {
            .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | (accepts ? UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER : UCP_LISTENER_PARAM_FIELD_CONN_HANDLER),
            .sockaddr = {(struct sockaddr *)&any_port, sizeof any_port},
            .accept_handler = {on_accept, &peers[0]},
            .conn_handler = {on_request}};
        OK(ucp_listener_create(worker, &params, &listener));
        ucp_listener_attr_t attributes = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
        OK(ucp_listener_query(listener, &attributes));
        memcpy(board->notice, &attributes.sockaddr, sizeof any_port);
    }
    barrier();
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR,
                              .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
                              .sockaddr = {(struct sockaddr *)board->notice, sizeof any_port}};
    if (rank == 0) OK(ucp_ep_create(worker, &params, &peers[1]));
    while (!peers[1 - rank]) progress();
    OK(finish(ucp_ep_flush_nbx(peers[1 - rank], &PLAIN)));
    barrier();
    if (rank == 1) ucp_listener_destroy(listener);
}

static void ignore(void *request, ucs_status_t status) {}
static void ignore_length(void *request, ucs_status_t status, size_t length) {}

int main(int argc, char **argv) {
    start(2);
    if (argc > 1) connect_by_socket(strcmp(argv[1], "accept") == 0);
    else connect_to(1 - rank);
    ucp_ep_h ep = peers[1 - rank];
    size_t length;
    if (rank == 0) {
        barrier();
        OK(finish(ucp_stream_send_nbx(ep, data, 100, &PLAIN)));
        OK(finish(ucp_stream_send_nb(ep, data, 200, BYTE, ignore, 0)));
        OK(finish(ucp_stream_send_nbx(ep, data, 300, &PLAIN)));
        OK(finish(ucp_tag_recv_nbx(worker, data, 100, 0, 0, &PLAIN)));
    } else {
        ucp_request_param_t whole = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_STREAM_RECV_FLAG_WAITALL};
        void *first = ucp_stream_recv_nbx(ep, data, 250, &length, &whole);
        barrier();
        OK(finish(first));
        OK(finish(ucp_stream_recv_nb(ep, data, 50, BYTE, ignore_length, &length, UCP_STREAM_RECV_FLAG_WAITALL)));
        for (size_t left = 300; left > 0; progress()) {
            void *piece = ucp_stream_recv_data_nb(ep, &length);
            if (piece) ucp_stream_data_release(ep, piece), left -= length;
        }
        OK(finish(ucp_tag_send_nbx(ep, data, 40, 1, &PLAIN)));
    }
    SAY("done");
    return stop();
}
