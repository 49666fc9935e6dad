/* Images as the members of a shard: image files, or .npy arrays of [height, width, channels]. */
#ifndef ISO_DATA_SHARDS_MEMBER_H
#define ISO_DATA_SHARDS_MEMBER_H

#include "data/dataset.h"

#include <inttypes.h>

/* In a pack, a sample's key is its number in the split. */
#define ISO_MEMBER_KEY_FORMAT "%010" PRId64

/* Points the record into `bytes`, which are aligned to 64. */
iso_status iso_member_decode(const uint8_t *bytes, size_t size, iso_scratch *scratch, iso_record *record,
                             iso_error *error);

typedef struct {
    const char *ending;
    const uint8_t *bytes; /* in the scratch */
    size_t size;
} iso_member;

/* Both take a plain image. */
iso_status iso_member_encode_npy(const iso_image *image, iso_scratch *scratch, iso_member *member,
                                 iso_error *error);
iso_status iso_member_encode_jpeg(const iso_image *image, int quality, iso_scratch *scratch,
                                  iso_member *member, iso_error *error);

#endif
