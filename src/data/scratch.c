#include "data/scratch.h"

#include "core/memory.h"

#include <stdlib.h>

/* So that the address sanitizer sees an overrun from one piece into the next. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
#endif

enum {
    ALIGNMENT = 64,
    LEAST_BLOCK_BYTES = 256 << 10,
    MOST_KEPT_BYTES = 256 << 20, /* so that one giant image does not cost memory for the whole run */
};

typedef struct iso_scratch_block {
    struct iso_scratch_block *older;
    size_t capacity;
    _Alignas(ALIGNMENT) char bytes[];
} block;

static bool add_block(iso_scratch *scratch, size_t bytes) {
    size_t capacity = (size_t)iso_round_up((int64_t)ISO_MAX(bytes, LEAST_BLOCK_BYTES), ALIGNMENT);
    block *added = aligned_alloc(ALIGNMENT, sizeof(block) + capacity);
    if (!added)
        return false;
    added->older = scratch->blocks;
    added->capacity = capacity;
    ASAN_POISON_MEMORY_REGION(added->bytes, capacity);
    scratch->blocks = added;
    scratch->used_bytes = 0;
    return true;
}

void *iso_scratch_take(iso_scratch *scratch, size_t bytes) {
    if (bytes > PTRDIFF_MAX / 2)
        return NULL;
    size_t spaced = (size_t)iso_round_up((int64_t)bytes + 1, ALIGNMENT);
    bool fits = scratch->blocks && spaced <= scratch->blocks->capacity - scratch->used_bytes;
    if (!fits && !add_block(scratch, spaced))
        return NULL;
    char *memory = scratch->blocks->bytes + scratch->used_bytes;
    scratch->used_bytes += spaced;
    scratch->total_bytes += spaced;
    ASAN_UNPOISON_MEMORY_REGION(memory, bytes);
    return memory;
}

void iso_scratch_reset(iso_scratch *scratch) {
    size_t needed = scratch->total_bytes;
    if (scratch->blocks && (scratch->blocks->older || needed > MOST_KEPT_BYTES)) {
        iso_scratch_free(scratch);
        /* If this fails, the next take tries again and reports it. */
        if (needed <= MOST_KEPT_BYTES)
            add_block(scratch, needed + needed / 4);
    }
    if (scratch->blocks)
        ASAN_POISON_MEMORY_REGION(scratch->blocks->bytes, scratch->used_bytes);
    scratch->used_bytes = scratch->total_bytes = 0;
}

void iso_scratch_free(iso_scratch *scratch) {
    for (block *next = scratch->blocks; next;) {
        block *freed = next;
        next = freed->older;
        free(freed);
    }
    *scratch = (iso_scratch){0};
}
