#include "core/random.h"
#include "core/memory.h"

#include <math.h>
#include <string.h>

enum {
    BLOCK_WORDS = 4,
    GROUP_BLOCKS = 16,
    GROUP_WORDS = BLOCK_WORDS * GROUP_BLOCKS
};

/* Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). The counter is (block, epoch, sample), and
 * the key is the seed moved by an odd multiple of (purpose, instance). */
static inline __attribute__((always_inline)) void generate(const iso_random *random, uint32_t first_block,
                                                           int blocks, uint32_t *restrict words) {
    uint64_t stream = (uint64_t)random->purpose << 24 | random->instance;
    uint64_t key = random->seed + stream * UINT64_C(0x9E3779B97F4A7C15);
    uint32_t epoch = random->epoch;
    uint64_t sample = random->sample;
#pragma omp simd
    for (int block = 0; block < blocks; block++) {
        uint32_t a = first_block + (uint32_t)block, b = epoch;
        uint32_t c = (uint32_t)sample, d = (uint32_t)(sample >> 32);
        uint32_t key_low = (uint32_t)key, key_high = (uint32_t)(key >> 32);
#pragma GCC unroll 10
        for (int round = 0; round < 10; round++) {
            uint64_t first = (uint64_t)a * 0xD2511F53u, second = (uint64_t)c * 0xCD9E8D57u;
            a = (uint32_t)(second >> 32) ^ b ^ key_low;
            b = (uint32_t)second;
            c = (uint32_t)(first >> 32) ^ d ^ key_high;
            d = (uint32_t)first;
            key_low += 0x9E3779B9u;
            key_high += 0xBB67AE85u;
        }
        words[BLOCK_WORDS * block] = a;
        words[BLOCK_WORDS * block + 1] = b;
        words[BLOCK_WORDS * block + 2] = c;
        words[BLOCK_WORDS * block + 3] = d;
    }
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static void generate_group_avx2(const iso_random *random,
                                                                uint32_t first_block, uint32_t *words) {
    generate(random, first_block, GROUP_BLOCKS, words);
}
#endif

static void generate_group(const iso_random *random, uint32_t first_block, uint32_t *words) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        generate_group_avx2(random, first_block, words);
        return;
    }
#endif
    generate(random, first_block, GROUP_BLOCKS, words);
}

void iso_random_fill(const iso_random *random, uint64_t position, uint32_t *words, size_t count) {
    while (count > 0) {
        uint32_t made[GROUP_WORDS];
        uint32_t block = (uint32_t)(position / BLOCK_WORDS);
        size_t skip = position % BLOCK_WORDS;
        size_t made_count = count > GROUP_WORDS / 4 ? GROUP_WORDS : BLOCK_WORDS;
        if (made_count == GROUP_WORDS)
            generate_group(random, block, made);
        else
            generate(random, block, 1, made);
        size_t taken = ISO_MIN(count, made_count - skip);
        memcpy(words, made + skip, taken * sizeof *words);
        words += taken;
        position += taken;
        count -= taken;
    }
}

uint32_t iso_random_word(const iso_random *random, uint64_t position) {
    uint32_t words[BLOCK_WORDS];
    generate(random, (uint32_t)(position / BLOCK_WORDS), 1, words);
    return words[position % BLOCK_WORDS];
}

/* Box and Muller's transform. The half keeps the logarithm's argument above zero. */
float iso_random_normal(uint32_t first, uint32_t second) {
    double radius = sqrt(-2 * log((first + 0.5) * 0x1p-32));
    return (float)(radius * cos(2 * M_PI * (second * 0x1p-32)));
}
