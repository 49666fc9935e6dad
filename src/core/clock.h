#ifndef ISO_CORE_CLOCK_H
#define ISO_CORE_CLOCK_H

/* Monotonic time from an arbitrary start. */
double iso_clock_seconds(void);

/* Processor time used by the calling thread. */
double iso_clock_thread_seconds(void);

/* The same, over all threads of the process. */
double iso_clock_process_seconds(void);

void iso_sleep_seconds(double seconds);

#endif
