/* What shards and packs are made of. The first byte picks a tar file, a manifest, an index entry or an array.
 */
#include "data/shards/index.h"
#include "data/shards/manifest.h"
#include "data/shards/member.h"
#include "data/shards/scan.h"
#include "data/shards/tar.h"
#include "support/fuzz.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

static void clear_nothing(iso_dataset *dataset) {
    (void)dataset;
}

/* A mutation would else never get past a header's checksum. */
static void mend_checksums(uint8_t *bytes, size_t size) {
    for (uint8_t *block = bytes; (size_t)(bytes + size - block) >= ISO_TAR_BLOCK; block += ISO_TAR_BLOCK) {
        if (block[257] != 'u')
            continue;
        unsigned sum = 0;
        memset(block + 148, ' ', 8);
        for (int i = 0; i < ISO_TAR_BLOCK; i++)
            sum += block[i];
        snprintf((char *)block + 148, 8, "%06o", sum & 0777777);
    }
}

static void try_tar(uint8_t *bytes, size_t size) {
    static const iso_dataset_methods methods = {.clear = clear_nothing};
    mend_checksums(bytes, size);
    FILE *file = fmemopen(bytes, size, "rb");
    iso_dataset *dataset = iso_dataset_create(&methods, sizeof *dataset);
    assert(file && dataset);
    iso_shard_scan scan = {.needs_labels = true};
    if (iso_shard_scan_add(&scan, file, (int64_t)size, 0, NULL) == ISO_OK && scan.count > 0 &&
        iso_shard_scan_classify(&scan, dataset, NULL) == ISO_OK)
        for (const iso_shard_sample *at = scan.samples; at < scan.samples + scan.count; at++)
            assert(at->bytes >= 0 && at->offset + at->bytes <= (int64_t)size && at->label < dataset->classes);
    iso_shard_scan_clear(&scan);
    iso_dataset_release(dataset);
    fclose(file);
}

static void try_manifest(uint8_t *bytes, size_t size) {
    iso_manifest manifest;
    if (iso_manifest_parse((const char *)bytes, size, &manifest, NULL) == ISO_OK) {
        int64_t inverse = iso_invert_modulo(manifest.stride, manifest.samples);
        assert(iso_multiply_modulo(inverse, manifest.stride, manifest.samples) == 1 % manifest.samples);
        assert(iso_manifest_shard_samples(&manifest, manifest.shards - 1) > 0);
    }
    iso_manifest_clear(&manifest);
}

static void try_entry(uint8_t *bytes, size_t size) {
    if (size < ISO_INDEX_WIDTH)
        return;
    uint64_t sum = XXH3_64bits(bytes, ISO_INDEX_WIDTH - sizeof sum);
    memcpy(bytes + ISO_INDEX_WIDTH - sizeof sum, &sum, sizeof sum);
    iso_index_entry entry;
    if (!iso_index_read_entry(bytes, 0, 0, 3, &entry))
        return;
    uint8_t again[ISO_INDEX_WIDTH];
    iso_index_write_entry(again, &entry, 0, 0);
    assert(memcmp(again, bytes, sizeof again) == 0 && entry.label >= 0 && entry.label < 3);
    assert(entry.offset + (int64_t)iso_index_record_bytes(&entry) >= 0);
}

static void try_array(uint8_t *bytes, size_t size) {
    iso_scratch scratch = {0};
    iso_record record;
    if (iso_member_decode(bytes, size, &scratch, &record, NULL) == ISO_OK && !record.encoded)
        iso_image_to_floats(&record.image, NULL, &scratch);
    iso_scratch_free(&scratch);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static void (*const parsers[])(uint8_t *, size_t) = {try_tar, try_manifest, try_entry, try_array};
    if (size < 2)
        return 0;
    uint8_t *copy = malloc(size - 1);
    assert(copy);
    parsers[bytes[0] % 4](memcpy(copy, bytes + 1, size - 1), size - 1);
    free(copy);
    return 0;
}
