/* Rank 0 sends rank 1 active messages: of 100 bytes with a header, of 1 MiB by rendezvous, and of 300 in the legacy
 * form. Rank 1 has no endpoint of its own, and answers the first with 50 bytes from within its handler. */
#include "peers.h"

static int handled;
static void *pending[2];

static ucs_status_t on_message(void *name, const void *header, size_t header_length, void *payload, size_t length,
                               const ucp_am_recv_param_t *param) {
    SAY("%s: header '%.*s', %zu bytes", (char *)name, (int)header_length, (char *)header, length);
    handled++;
    if (param->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) pending[0] = ucp_am_send_nbx(param->reply_ep, 1, NULL, 0, data, 50, &PLAIN);
    if (!(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)) return UCS_OK;
    pending[1] = ucp_am_recv_data_nbx(worker, payload, data, length, &PLAIN);
    return UCS_INPROGRESS;
}

static ucs_status_t on_legacy_message(void *name, void *payload, size_t length, ucp_ep_h reply, unsigned flags) {
    SAY("%s: %zu bytes", (char *)name, length);
    handled++;
    return UCS_OK;
}

static void ignore(void *request, ucs_status_t status) {}

int main(void) {
    start(2);
    ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = 1, .cb = on_message, .arg = "handler"};
    OK(ucp_worker_set_am_recv_handler(worker, &handler));
    OK(ucp_worker_set_am_handler(worker, 2, on_legacy_message, "legacy handler", UCP_AM_FLAG_WHOLE_MSG));
    barrier();
    if (rank == 0) {
        ucp_ep_h ep = connect_to(1);
        ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_AM_SEND_FLAG_REPLY};
        OK(finish(ucp_am_send_nbx(ep, 1, "hello", 5, data, 100, &param)));
        param.flags = UCP_AM_SEND_FLAG_RNDV;
        OK(finish(ucp_am_send_nbx(ep, 1, NULL, 0, data, 1 << 20, &param)));
        OK(finish(ucp_am_send_nb(ep, 2, data, 300, BYTE, ignore, 0)));
    }
    while (handled < (rank == 0 ? 1 : 3)) progress();
    OK(finish(pending[0]));
    OK(finish(pending[1]));
    return stop();
}
