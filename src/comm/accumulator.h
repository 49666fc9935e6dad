/* Sums the leaves of one process's share as threads finish them, in any order, along the fixed tree.
 * Whoever finishes the second of two siblings adds them and goes on with their parent. */
#ifndef ISO_COMM_ACCUMULATOR_H
#define ISO_COMM_ACCUMULATOR_H

#include "core/share.h"
#include "device/device.h"

typedef struct iso_accumulator iso_accumulator;

/* The sum of a subtree. */
typedef struct {
    iso_range leaves;
    float *vector;
} iso_partial;

/* The vectors that `workers` threads can ever need for a share, however they are scheduled. */
int64_t iso_accumulator_need(iso_range share, int64_t leaves, int workers);

/* Allocates `vectors` vectors of `count` floats. NULL when memory runs out. */
iso_accumulator *iso_accumulator_create(iso_device *device, int64_t count, int64_t vectors);
void iso_accumulator_destroy(iso_accumulator *accumulator);

/* Takes all vectors back. */
void iso_accumulator_begin(iso_accumulator *accumulator, iso_range share, int64_t leaves);

/* These three are thread-safe. After a stop no more leaves are given out. */
bool iso_accumulator_claim(iso_accumulator *accumulator, int64_t *leaf, float **vector);
void iso_accumulator_put(iso_accumulator *accumulator, int64_t leaf, float *vector);
void iso_accumulator_stop(iso_accumulator *accumulator);

/* Once no thread is at work: subtrees that cover the share, in order. Siblings may be among them,
 * since the additions that follow the last leaf are left to the caller, which has all threads free
 * for them. After a stop their vectors hold no meaning. */
int64_t iso_accumulator_finish(iso_accumulator *accumulator, const iso_partial **partials);

#endif
