/* Rank 0 waits for rank 1, as in ../waiting/delays.c. */
#include "../waiting/arrivals.h"
#include "peers.h"

static void receive__late_sender(void) {
    if (is_late) ARRIVE, finish(ucp_tag_send_nbx(peers[0], data, 8, 1, &PLAIN));
    else ARRIVE, finish(ucp_tag_recv_nbx(worker, data, 8, 1, EXACT, &PLAIN));
}

static void rendezvous__late_receiver(void) {
    if (is_late) ARRIVE, finish(ucp_tag_recv_nbx(worker, data, 1 << 20, 2, EXACT, &PLAIN));
    else ARRIVE, finish(ucp_tag_send_nbx(peers[1], data, 1 << 20, 2, &PLAIN));
}

static void overlap__nothing(void) {
    if (is_late) {
        ARRIVE, finish(ucp_tag_send_nbx(peers[0], data, 8, 3, &PLAIN));
    } else {
        void *request = (ARRIVE, ucp_tag_recv_nbx(worker, data, 8, 3, EXACT, &PLAIN));
        usleep(3 * DELAY_US), finish(request);
    }
}

int main(void) {
    start(2);
    is_late = rank;
    finish(ucp_ep_flush_nbx(connect_to(!rank), &PLAIN));
    for (int round = 0; round < ROUNDS; round++) {
        barrier(), receive__late_sender();
        barrier(), rendezvous__late_receiver();
        barrier(), overlap__nothing();
    }
    write_arrivals();
    return stop();
}
