/* An endless sequence of random numbers, read by position. It has no state, so any thread may read it. */
#ifndef ISOTRAIN_RANDOM_H
#define ISOTRAIN_RANDOM_H

#include <isotrain/error.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct iso_random iso_random;

/* Writes the 32-bit words at `position` and after; position + count stays below 2^34. */
ISO_API void iso_random_fill(const iso_random *random, uint64_t position, uint32_t *words, size_t count);

/* The word at `position`, as a uniform number in [0, 1). */
ISO_API float iso_random_uniform(const iso_random *random, uint64_t position);

#ifdef __cplusplus
}
#endif

#endif
