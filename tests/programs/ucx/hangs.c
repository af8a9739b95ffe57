/* hangs NAME: two processes on UCX alone. Rank 0 waits for a message from rank 1, which `sleeps`, `receives` too, or
 * `works` for a while between progress calls, as rank 0 then does. */
#include <time.h>

#include "peers.h"

int main(int argc, char **argv) {
    start(2);
    connect_to(1 - rank);
    finish(ucp_tag_send_nbx(peers[1 - rank], data, 8, 1, &PLAIN));
    finish(ucp_tag_recv_nbx(worker, data + 8, 8, 1, EXACT, &PLAIN));
    if (rank == 1 && !strcmp(argv[1], "sleeps")) pause();
    void *request = ucp_tag_recv_nbx(worker, data + 8, 8, 2, EXACT, &PLAIN); /* waits */
    if (!strcmp(argv[1], "works")) {
        for (clock_t end = clock() + 3 * CLOCKS_PER_SEC; clock() < end; ucp_worker_progress(worker))
            for (volatile int turn = 0; turn < 2000000; turn++) {}
        finish(ucp_tag_send_nbx(peers[1 - rank], data, 8, 2, &PLAIN));
    }
    finish(request);
    return stop();
}
