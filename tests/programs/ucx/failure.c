/* Rank 1 stops making progress. Rank 0 sends it 1,000 messages, of which some cannot leave, and closes the endpoint by
 * force. The sends and the close have one callback. It then sends itself a message, whose request has an address that
 * one of those had. */
#include "peers.h"

static void ended(void *request, ucs_status_t status, void *unused) {}

int main(void) {
    start(2);
    if (rank == 0) {
        ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE,
                                  .address = (void *)board->addresses[1],
                                  .err_mode = UCP_ERR_HANDLING_MODE_PEER};
        ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_FLAGS, .cb.send = ended};
        static void *sends[1000];
        ucp_ep_h ep;
        OK(ucp_ep_create(worker, &params, &ep));
        for (int i = 0; i < 1000; i++) sends[i] = ucp_tag_send_nbx(ep, data, 4000, 1, &param);
        param.flags = UCP_EP_CLOSE_FLAG_FORCE;
        SAY("closed: %d", finish(ucp_ep_close_nbx(ep, &param)));
        int cancelled = 0;
        for (int i = 0; i < 1000; i++) cancelled += finish(sends[i]) != UCS_OK;
        SAY("some were cancelled: %d", cancelled > 0);
        void *receive = ucp_tag_recv_nbx(worker, data, 100, 2, EXACT, &PLAIN);
        OK(finish(ucp_tag_send_nbx(connect_to(0), data, 77, 2, &PLAIN)));
        OK(finish(receive));
        board->notice[0] = 1;
    }
    while (!((volatile char *)board->notice)[0]) usleep(1000);
    return stop();
}
