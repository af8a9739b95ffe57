/* endings NAME [NUMBER]: ways in which a job stops, or seems to. The last rank is the one at fault.
 * A comment names each line that a finding must name. */
#include "job.h"

static int is_last, value, number;
static char *program;

static void sum(void) { MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, WORLD); /* sum */ }

static void asleep(void) {
    if (is_last) sleep(600);
    sum();
}

static void asleep_at_the_end(void) {
    if (is_last) sleep(600);
}

static void frozen(void) {
    if (is_last) freeze_after(300);
    else usleep(900000);
    sum();
}

static void heartbeat(void) {
    start_heartbeat();
    MPI_Recv(&value, 1, MPI_INT, (rank + 1) % size, 0, WORLD, IGNORE); /* heartbeat */
}

/* The master looks for results of tasks that it has not handed out. */
static void slow_polls(void) {
    for (int found = 0; rank == 0 && !found; usleep(number ? number * 1000 : 150000))
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, IGNORE); /* slow_polls */
    MPI_Recv(&value, 1, MPI_INT, 0, 0, WORLD, IGNORE);
}

/* Each spins on two polls, for messages that no rank sends. */
static void empty_polls(void) {
    MPI_Request request;
    MPI_Irecv(&value, 1, MPI_INT, (rank + 1) % size, 0, WORLD, &request);
    for (int done = 0, found = 0; !done && !found; MPI_Iprobe((rank + 1) % size, 1, WORLD, &found, IGNORE))
        MPI_Test(&request, &done, IGNORE); /* empty_polls */
}

/* Each works for so many seconds, and looks for a request to stop. */
static void working_polls(void) {
    MPI_Request stop;
    MPI_Irecv(&value, 1, MPI_INT, (rank + 1) % size, 0, WORLD, &stop);
    for (int turn = 0, done; turn < number * 500; turn++) work(0.002), MPI_Test(&stop, &done, IGNORE);
    MPI_Send(&rank, 1, MPI_INT, (rank + size - 1) % size, 0, WORLD);
    MPI_Wait(&stop, IGNORE);
}

/* Too much for an empty loop, and too little to be certain of. */
static void unclear_polls(void) {
    for (int found = 0; !found; work(0.00001)) MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &found, IGNORE); /* unclear_polls */
}

/* An estimate of pi that looks for a request to stop after every few samples, for so many seconds. */
static void monte_carlo(void) {
    static volatile long hits;
    unsigned seed = rank;
    int found = 0;
    for (double end = MPI_Wtime() + number; !found && MPI_Wtime() < end;) {
        for (int sample = 0; sample < 60; sample++) {
            double x = rand_r(&seed) / (double)RAND_MAX, y = rand_r(&seed) / (double)RAND_MAX;
            hits += x * x + y * y < 1;
        }
        MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &found, IGNORE); /* monte_carlo */
    }
}

/* A few instructions of work before each poll, whose state is in registers, in static variables or on the heap. */
static void in_registers(void) {
    unsigned long state = 1;
    for (int found = 0; !found; state = state * 6364136223846793005 + 1)
        MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &found, IGNORE); /* in_registers */
    value = state;
}

static void in_statics(void) {
    for (int found = 0; !found; value += rand()) MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &found, IGNORE); /* in_statics */
}

static void on_heap(void) {
    volatile double *sum = calloc(1, sizeof *sum);
    for (int found = 0; !found; *sum += 0.5) MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &found, IGNORE); /* on_heap */
}

/* Each gives up its receive after a while, and tries again. */
static void retries(void) {
    for (MPI_Request request;; usleep(50000)) {
        MPI_Irecv(&value, 1, MPI_INT, (rank + 1) % size, 0, WORLD, &request); /* retries */
        MPI_Cancel(&request), MPI_Wait(&request, IGNORE);
    }
}

/* It ends by itself. */
static void duty_cycle(void) {
    for (int turn = 0, found; turn < 25; turn++) work(0.002), usleep(200000), MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &found, IGNORE);
}

/* The tags differ. Each send is soon over, and its test then succeeds for ever. */
static void persistent(void) {
    MPI_Request requests[2];
    MPI_Send_init(&rank, 1, MPI_INT, (rank + 1) % size, 1, WORLD, requests);
    MPI_Recv_init(&value, 1, MPI_INT, (rank + size - 1) % size, 2, WORLD, requests + 1);
    MPI_Startall(2, requests);
    for (int sent = 0, received = 0; !sent || !received; usleep(1000))
        MPI_Test(requests, &sent, IGNORE), MPI_Test(requests + 1, &received, IGNORE); /* persistent */
}

static void *abort_later(void *unused) { sleep(3), abort(); }

/* The first rank is in good time with its work. */
static void worker_asserts(void) {
    if (is_last) pthread_create(&(pthread_t){0}, NULL, abort_later, NULL);
    if (rank == 0) work(20);
    sum();
}

/* The last rank reads a flag that the first, which waits for it, never sets. */
static void reads_flag(void) {
    static int flag;
    MPI_Win window;
    MPI_Win_create(&flag, sizeof flag, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_lock_all(0, window);
    while (is_last && !value) MPI_Get(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, window), MPI_Win_flush(0, window), usleep(10000);
    sum();
}

static void steps(void) {
    for (;;) usleep(5000), sum();
}

/* For so many seconds. */
static void serial(void) {
    if (is_last) work(number);
    sum();
}

static void ends_by(int signal) {
    if (is_last) usleep(200000), kill(getpid(), signal);
    sum();
}
static void stopped(void) { ends_by(SIGSTOP); }
static void killed(void) { ends_by(SIGKILL); }

static void asserts(void) {
    if (is_last) usleep(200000), abort();
    sum();
}

static void give_up(int signal) { _exit(1); }

/* The others' own timeout ends the job. */
static void watchdog(void) {
    if (!is_last) signal(SIGALRM, give_up), alarm(4);
    asleep();
}

static void fails_later(void) {
    MPI_Finalize();
    exit(is_last ? 3 : 0);
}

static void file(void) {
    MPI_File file;
    MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_File_write_at_all(file, rank * sizeof rank, &rank, 1, MPI_INT, IGNORE);
    if (is_last) sleep(600);
    MPI_File_close(&file); /* file */
}

/* After more calls than `status` reads at first. */
static void late_file(void) {
    for (int step = 0; step < 800000; step++)
        MPI_Sendrecv(&step, 1, MPI_INT, rank, step % 30000, &value, 1, MPI_INT, rank, step % 30000, WORLD, IGNORE);
    file();
}

static void subgroup(void) {
    MPI_Group all;
    MPI_Comm comm;
    MPI_Comm_group(WORLD, &all);
    if (is_last) sleep(600);
    MPI_Comm_create_group(WORLD, all, 7, &comm); /* subgroup */
}

static void bridge(void) {
    MPI_Comm side, comm;
    MPI_Comm_split(WORLD, is_last, 0, &side);
    if (is_last) sleep(600);
    MPI_Intercomm_create(side, 0, WORLD, size - 1, 7, &comm); /* bridge */
}

static void partly_created(void) {
    MPI_Group all, most;
    MPI_Comm comm;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_excl(all, 1, (int[]){size - 1}, &most);
    if (!is_last) MPI_Comm_create(WORLD, most, &comm); /* partly_created */
    MPI_Barrier(WORLD);
}

static int copy_slowly(MPI_Comm comm, int key, void *state, void *from, void *to, int *keeps) {
    for (;;) usleep(1000);
}

/* Every rank is inside one call, which never returns. */
static void inside_library(void) {
    MPI_Comm comm;
    int key;
    MPI_Comm_create_keyval(copy_slowly, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    MPI_Comm_set_attr(WORLD, key, &value);
    MPI_Comm_dup(WORLD, &comm); /* inside_library */
}

/* The child fails in MPI_Init. */
static void failed_spawn(void) {
    MPI_Comm children;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    char *arguments[] = {"never_starts", NULL};
    if (MPI_Comm_spawn(program, arguments, 1, MPI_INFO_NULL, 0, WORLD, &children, MPI_ERRCODES_IGNORE)) MPI_Abort(WORLD, 9);
}

/* After so many that arrive. */
static void loses_message(void) {
    for (int step = 0; step < number; step++) MPI_Sendrecv(&step, 1, MPI_INT, rank, 0, &value, 1, MPI_INT, rank, 0, WORLD, IGNORE), sum();
    MPI_Request request;
    MPI_Isend(&rank, 1, MPI_INT, rank, 1, WORLD, &request), MPI_Request_free(&request);
}

int main(int argc, char **argv) {
#define S(name) {#name, name}
    const struct { const char *name; void (*run)(void); } all[] = {
        S(asleep), S(asleep_at_the_end), S(frozen), S(heartbeat), S(slow_polls), S(working_polls), S(unclear_polls), S(steps),
        S(serial), S(stopped), S(killed), S(asserts), S(watchdog), S(fails_later), S(file), S(subgroup), S(bridge),
        S(partly_created), S(inside_library), S(failed_spawn), S(loses_message), S(duty_cycle), S(persistent),
        S(worker_asserts), S(reads_flag), S(monte_carlo), S(in_registers), S(in_statics), S(on_heap), S(empty_polls),
        S(retries), S(late_file)};
    if (!strcmp(argv[1], "never_starts")) setenv("OMPI_MCA_pml", "none", 1);
    start(strcmp(argv[1], "heartbeat") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE);
    is_last = rank == size - 1, number = argc > 2 ? atoi(argv[2]) : 0, program = argv[0];
    for (int step = 0; step < 20; step++) MPI_Barrier(WORLD); /* start */
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        if (!strcmp(argv[1], all[i].name)) all[i].run();
    return MPI_Finalize();
}
