/* Ranks 1 and 2 send rank 0 messages with one tag: of 8 bytes at once, of 16 and 24 at once, and of 32 in turn. */
#include "peers.h"

static void round_of(size_t from_1, size_t from_2) {
    size_t length = rank == 1 ? from_1 : from_2;
    if (rank > 0 && length) OK(finish(ucp_tag_send_nbx(peers[0], data, length, 7, &PLAIN)));
    barrier();
    for (int i = 0; rank == 0 && i < !!from_1 + !!from_2; i++) OK(finish(ucp_tag_recv_nbx(worker, data, 100, 7, EXACT, &PLAIN)));
    barrier();
}

int main(void) {
    start(3);
    if (rank > 0) connect_to(0);
    round_of(8, 8);
    round_of(16, 24);
    round_of(32, 0);
    round_of(0, 32);
    return stop();
}
