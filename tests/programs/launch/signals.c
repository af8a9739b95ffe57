/* Prints "ready", then the number of each signal that it gets, until SIGUSR2 makes it exit with 42. No MPI. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
    const int reported[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    sigset_t awaited;
    sigemptyset(&awaited);
    for (size_t i = 0; i < sizeof reported / sizeof *reported; i++) sigaddset(&awaited, reported[i]);
    sigprocmask(SIG_BLOCK, &awaited, NULL);

    alarm(60);
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    for (int number; sigwait(&awaited, &number) == 0 && number != SIGUSR2;) printf("%d\n", number);
    return 42;
}
