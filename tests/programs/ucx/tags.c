/* Rank 0 sends rank 1 tagged messages in every form, and each ends in another way. A message's tag is its length. */
#include "peers.h"

static void sent(void *request, ucs_status_t status, void *name) { SAY("%s sent: %d", (char *)name, status); }
static void ignore(void *request, ucs_status_t status) {}
static void sent_legacy(void *request, ucs_status_t status) { SAY("legacy sent: %d", status); }

static void received_legacy(void *request, ucs_status_t status, ucp_tag_recv_info_t *info) {
    SAY("legacy received: %d, tag %lu, %zu bytes", status, info->sender_tag, info->length);
}

static void received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *name) {
    SAY("%s received: %d, %zu bytes", (char *)name, status, status == UCS_ERR_CANCELED ? 0 : info->length);
}

static ucp_request_param_t calling(void *callback, char *name) {
    return (ucp_request_param_t){
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA, .cb.send = callback, .user_data = name};
}

static void send_plainly(size_t length) { OK(finish(ucp_tag_send_nbx(peers[1], data, length, length, &PLAIN))); }

static void *post(size_t room, ucp_tag_t tag, char *name) {
    ucp_request_param_t param = calling(received, name);
    void *request = ucp_tag_recv_nbx(worker, data, room, tag, EXACT, &param);
    SAY("%s posted: %d", name, UCS_PTR_IS_PTR(request) ? UCS_INPROGRESS : UCS_PTR_STATUS(request));
    return request;
}

static ucp_tag_message_h await(ucp_tag_t tag, int claim) {
    ucp_tag_recv_info_t info;
    ucp_tag_message_h message;
    while (!(message = ucp_tag_probe_nb(worker, tag, EXACT, claim, &info))) progress();
    return message;
}

static void *chained;

static void post_another(void *request, ucs_status_t status, ucp_tag_recv_info_t *info) {
    chained = ucp_tag_recv_nb(worker, data, 2000, BYTE, 1300, EXACT, received_legacy);
}

static void *own_request(void) {
    ucp_context_attr_t attributes = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};
    OK(ucp_context_query(context, &attributes));
    return (char *)malloc(attributes.request_size + 8) + attributes.request_size;
}

static void sender(ucp_ep_h ep) {
    barrier();
    size_t lengths[] = {100, 901, 1100, 1100, 200, 700, 800, 900, 1200, 1300, 1300};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) send_plainly(lengths[i]);
    void *request = ucp_tag_send_nb(ep, data, 75, ucp_dt_make_contig(4), 300, ignore);
    OK(finish(request));
    request = own_request();
    if (ucp_tag_send_nbr(ep, data, 400, BYTE, 400, request) == UCS_INPROGRESS)
        while (ucp_request_check_status(request) == UCS_INPROGRESS) progress();

    ucp_request_param_t param = calling(sent, "sync");
    OK(finish(ucp_tag_send_sync_nbx(ep, data, 500, 500, &param)));
    OK(finish(ucp_tag_send_sync_nb(ep, data, 600, BYTE, 600, sent_legacy)));
    param = calling(sent, "large");
    OK(finish(ucp_tag_send_nbx(ep, data, 1 << 20, 1 << 20, &param)));
    ucp_dt_iov_t pieces[] = {{data, 10}, {data + 100, 20}, {data + 200, 30}};
    OK(finish(ucp_tag_send_nbx(ep, pieces, 3, 60, &PIECES)));
    param = generic();
    OK(finish(ucp_tag_send_nbx(ep, data, 7, 28, &param)));

    param = calling(sent, "freed");
    ucp_request_free(ucp_tag_send_sync_nbx(ep, data, 1400, 1400, &param));
    param = (ucp_request_param_t){.op_attr_mask = 1u << 30};
    OK(finish(ucp_tag_send_nbx(ep, data, 1500, 1500, &param)));
    send_plainly(1600);
}

static void receiver(void) {
    void *late = post(1000, 100, "late"), *cut = post(10, 901, "late and truncated");
    void *cancelled = post(1000, 5, "cancelled");
    ucp_request_cancel(worker, cancelled);
    SAY("cancelled: %d", finish(cancelled));
    ucp_request_free(post(2000, 1100, "freed"));
    void *next = post(2000, 1100, "after the freed one");
    barrier();
    OK(finish(late));
    SAY("late and truncated: %d", finish(cut));
    OK(finish(next));

    await(200, 0);
    OK(finish(post(1000, 200, "immediate")));
    OK(finish(ucp_tag_msg_recv_nbx(worker, data, 1000, await(700, 1), &PLAIN)));
    OK(finish(ucp_tag_msg_recv_nb(worker, data, 1000, BYTE, await(800, 1), received_legacy)));
    await(900, 0);
    SAY("truncated: %d", finish(post(10, 900, "truncated")));
    await(300, 0);
    OK(finish(ucp_tag_recv_nb(worker, data, 2000, BYTE, 1200 & ~0xf, ~0xful, received_legacy)));
    OK(finish(ucp_tag_recv_nb(worker, data, 2000, BYTE, 1300, EXACT, post_another)));
    OK(finish(chained));
    OK(finish(ucp_tag_recv_nb(worker, data, 1000, BYTE, 300, EXACT, received_legacy)));

    void *request = own_request();
    ucp_tag_recv_info_t info;
    OK(ucp_tag_recv_nbr(worker, data, 1000, BYTE, 400, EXACT, request));
    while (ucp_tag_recv_request_test(request, &info) == UCS_INPROGRESS) progress();
    SAY("in place: %zu bytes", info.length);

    ucp_request_param_t eventually = {.op_attr_mask = UCP_OP_ATTR_FLAG_NO_IMM_CMPL};
    size_t lengths[] = {500, 600, 1 << 20, 1400, 1500};
    for (size_t i = 0; i < 3; i++) OK(finish(ucp_tag_recv_nbx(worker, data, sizeof data, lengths[i], EXACT, &eventually)));
    ucp_dt_iov_t pieces[] = {{data, 50}, {data + 100, 50}};
    ucp_request_param_t param = PIECES;
    param.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    OK(finish(ucp_tag_recv_nbx(worker, pieces, 2, 60, EXACT, &param)));
    param = generic();
    param.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    OK(finish(ucp_tag_recv_nbx(worker, data, 100, 28, EXACT, &param)));
    await(1600, 0);
    for (size_t i = 3; i < 5; i++) OK(finish(ucp_tag_recv_nbx(worker, data, sizeof data, lengths[i], EXACT, &eventually)));
}

/* The message of 1,600 bytes is never received. */
int main(void) {
    start(2);
    connect_to(1 - rank);
    if (rank == 0) sender(peers[1]);
    else receiver();
    return stop();
}
