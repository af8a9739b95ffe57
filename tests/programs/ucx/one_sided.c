/* Rank 0 puts, gets and updates rank 1's memory in every form, and prints what it reads. */
#include "peers.h"

static void ignore(void *request, ucs_status_t status) {}

static void access_memory(ucp_ep_h ep, uint64_t at, ucp_rkey_h key) {
    OK(finish(ucp_put_nbx(ep, data, 1000, at, key, &PLAIN)));
    OK(finish(ucp_put_nb(ep, data, 2000, at, key, ignore)));
    assert(ucp_put_nbi(ep, data, 3000, at, key) >= 0);
    OK(ucp_worker_fence(worker));
    OK(ucp_put(ep, data, 4000, at, key));
    OK(finish(ucp_ep_flush_nbx(ep, &PLAIN)));
    OK(finish(ucp_get_nbx(ep, data, 100, at, key, &PLAIN)));
    OK(finish(ucp_get_nb(ep, data, 200, at, key, ignore)));
    assert(ucp_get_nbi(ep, data, 300, at, key) >= 0);
    OK(ucp_get(ep, data, 400, at, key));
    OK(finish(ucp_worker_flush_nb(worker, 0, ignore)));

    uint64_t five = 5, old[4];
    uint32_t small;
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
                                 .datatype = ucp_dt_make_contig(8), .reply_buffer = &old[0]};
    OK(finish(ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, &five, 1, at, key, &param)));
    OK(finish(ucp_atomic_fetch_nb(ep, UCP_ATOMIC_FETCH_OP_FADD, 7, &old[1], 8, at, key, ignore)));
    OK(ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_ADD, 100, 8, at, key));
    OK(ucp_ep_flush(ep));
    OK(ucp_atomic_cswap64(ep, 112, 9, at, key, &old[2]));
    OK(ucp_atomic_swap64(ep, 1, at, key, &old[3]));
    OK(ucp_atomic_fadd32(ep, 1, at, key, &small));
    OK(finish(ucp_worker_flush_nbx(worker, &PLAIN)));
    SAY("%lu %lu %lu %lu %u", old[0], old[1], old[2], old[3], small);
}

int main(void) {
    start(2);
    ucp_mem_h memory;
    uint64_t *address = (uint64_t *)board->notice;
    if (rank == 1) {
        ucp_mem_map_params_t params = {
            .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH, .address = data, .length = 8192};
        void *packed;
        size_t length;
        OK(ucp_mem_map(context, &params, &memory));
        OK(ucp_rkey_pack(context, memory, &packed, &length));
        *address = (uint64_t)data;
        memcpy(address + 1, packed, length);
    }
    barrier();
    if (rank == 0) {
        ucp_rkey_h key;
        OK(ucp_ep_rkey_unpack(connect_to(1), address + 1, &key));
        access_memory(peers[1], *address, key);
        ucp_rkey_destroy(key);
    }
    barrier();
    if (rank == 1) OK(ucp_mem_unmap(context, memory));
    return stop();
}
