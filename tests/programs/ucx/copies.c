/* Built as a plugin, it sends itself a message through whichever libucp it is linked to. Built with -DHOST, it loads each
 * of its arguments in a scope of its own, and runs them in turn, twice. */
#include <assert.h>
#ifdef HOST
#include <dlfcn.h>

int main(int argc, char **argv) {
    for (int i = 0; i < 2 * (argc - 1); i++) {
        void (*plugin)(int) = dlsym(dlopen(argv[1 + i % (argc - 1)], RTLD_NOW | RTLD_LOCAL), "send_to_self");
        plugin(100 * (1 + i % (argc - 1)));
    }
    return 0;
}
#else
#include "peers.h"

void send_to_self(int length) {
    barriers = 0;
    start(1);
    void *receive = ucp_tag_recv_nbx(worker, data, 1000, 0, 0, &PLAIN);
    OK(finish(ucp_tag_send_nbx(connect_to(0), data, length, 0, &PLAIN)));
    OK(finish(receive));
    finish(ucp_disconnect_nb(peers[0]));
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
}
#endif
