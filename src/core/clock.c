#include "core/clock.h"

#include <time.h>

static double read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

double iso_clock_seconds(void) {
    return read_clock(CLOCK_MONOTONIC);
}

double iso_clock_thread_seconds(void) {
    return read_clock(CLOCK_THREAD_CPUTIME_ID);
}

double iso_clock_process_seconds(void) {
    return read_clock(CLOCK_PROCESS_CPUTIME_ID);
}

void iso_sleep_seconds(double seconds) {
    time_t whole = (time_t)seconds;
    struct timespec span = {whole, (long)((seconds - (double)whole) * 1e9)};
    nanosleep(&span, NULL);
}
