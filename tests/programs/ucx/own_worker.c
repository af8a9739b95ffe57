/* One process sends to its own worker, whose callbacks then run inside the send. Each of 3 rounds has 6 messages. */
#include "peers.h"

static ucp_ep_h self;
static int handled;

/* Each answers with a message that is 8 bytes shorter, from inside the send of the one before. */
static ucs_status_t on_message(void *unused, const void *header, size_t header_length, void *payload, size_t length,
                               const ucp_am_recv_param_t *param) {
    handled++;
    if (length == 24) OK(finish(ucp_am_send_nbx(self, 1, NULL, 0, data, 16, &PLAIN)));
    if (length == 16) OK(finish(ucp_am_send_nbx(self, 1, NULL, 0, data, 8, &PLAIN)));
    return UCS_OK;
}

static void on_tagged(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *unused) {
    OK(finish(ucp_tag_send_nbx(self, data, 48, 3, &PLAIN)));
}

int main(void) {
    start(1);
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB, .id = 1, .cb = on_message};
    OK(ucp_worker_set_am_recv_handler(worker, &handler));
    self = connect_to(0);
    ucp_request_param_t answering = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK, .cb.recv = on_tagged};
    for (int round = 1; round <= 3; round++) {
        OK(finish(ucp_am_send_nbx(self, 1, NULL, 0, data, 24, &PLAIN)));
        while (handled < 3 * round) progress();

        void *plain = ucp_tag_recv_nbx(worker, data + 100, 32, 1, EXACT, &PLAIN);
        OK(finish(ucp_tag_send_nbx(self, data, 32, 1, &PLAIN)));
        OK(finish(plain));

        void *first = ucp_tag_recv_nbx(worker, data + 200, 40, 2, EXACT, &answering);
        void *second = ucp_tag_recv_nbx(worker, data + 300, 48, 3, EXACT, &PLAIN);
        OK(finish(ucp_tag_send_nbx(self, data, 40, 2, &PLAIN)));
        OK(finish(first));
        OK(finish(second));
    }
    return stop();
}
