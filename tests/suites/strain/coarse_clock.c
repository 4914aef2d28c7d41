// Preloaded into a process, gives its coarse monotonic clock a tick of 200 ms.

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define TICK 200000000

int clock_gettime(clockid_t clock, struct timespec *now) {
    if (clock != CLOCK_MONOTONIC_COARSE) {
        return syscall(SYS_clock_gettime, clock, now);
    }
    int failed = syscall(SYS_clock_gettime, CLOCK_MONOTONIC, now);
    if (!failed) {
        now->tv_nsec -= now->tv_nsec % TICK;
    }
    return failed;
}

int clock_getres(clockid_t clock, struct timespec *tick) {
    int failed = syscall(SYS_clock_getres, clock, tick);
    if (!failed && tick && clock == CLOCK_MONOTONIC_COARSE) {
        *tick = (struct timespec){.tv_nsec = TICK};
    }
    return failed;
}
