/* One thread's working memory for one sample. It grows to the largest sample seen and is then reused. */
#ifndef ISO_DATA_SCRATCH_H
#define ISO_DATA_SCRATCH_H

#include <stddef.h>

/* Starts zeroed. */
typedef struct {
    struct iso_scratch_block *blocks;
    size_t used_bytes;  /* of the newest block */
    size_t total_bytes; /* handed out since the last reset */
} iso_scratch;

/* Aligned, uninitialised, and valid until the next reset. NULL when memory runs out. */
void *iso_scratch_take(iso_scratch *scratch, size_t bytes);

void iso_scratch_reset(iso_scratch *scratch);
void iso_scratch_free(iso_scratch *scratch);

#endif
