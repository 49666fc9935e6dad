/* Random numbers as a pure function of (seed, purpose, epoch, sample, position), from Philox4x32-10. */
#ifndef ISO_CORE_RANDOM_H
#define ISO_CORE_RANDOM_H

#include <isotrain/random.h>

/* The values are part of what a seed means: append, never renumber. */
typedef enum {
    ISO_RANDOM_INIT = 1,
    ISO_RANDOM_DROPOUT = 2,
    ISO_RANDOM_SHUFFLE = 3,
    ISO_RANDOM_TRANSFORM = 4,
    ISO_RANDOM_SPLIT = 5,
    ISO_RANDOM_SUBSTITUTE = 6,
    ISO_RANDOM_FRAMES = 7,
} iso_random_purpose;

/* Names one endless sequence of 32-bit words. */
struct iso_random {
    uint64_t seed;
    iso_random_purpose purpose;
    uint32_t instance; /* which layer or transform asks; below 2^24 */
    uint32_t epoch;
    uint64_t sample;
};

uint32_t iso_random_word(const iso_random *random, uint64_t position);

/* A word as a uniform number in [0, 1). */
static inline float iso_random_unit(uint32_t word) {
    return (float)(word >> 8) * 0x1p-24f;
}

/* A word as an integer in [0, limit). */
static inline uint32_t iso_random_below(uint32_t word, uint32_t limit) {
    return (uint32_t)(((uint64_t)word * limit) >> 32);
}

/* Two words as a standard normal number. */
float iso_random_normal(uint32_t first, uint32_t second);

#endif
