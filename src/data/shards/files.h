/* Numbered files, of which only a few are open at a time. Any thread may call these.
 * Errors name the file. */
#ifndef ISO_DATA_SHARDS_FILES_H
#define ISO_DATA_SHARDS_FILES_H

#include "core/error.h"

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

typedef struct iso_shard_files iso_shard_files;

typedef void (*iso_shard_path)(const void *context, int64_t file, char path[PATH_MAX]);

/* Borrows `context`. NULL when memory runs out. */
iso_shard_files *iso_shard_files_create(iso_shard_path path, const void *context);
void iso_shard_files_destroy(iso_shard_files *files);

/* An I/O error is tried again. A file that is too short is ISO_ERROR_DATA. */
iso_status iso_shard_files_read(iso_shard_files *files, int64_t file, int64_t offset, void *bytes,
                                size_t size, iso_error *error);

/* Asks the system to fetch the large aligned stretches that hold these bytes, unless it was asked lately. */
void iso_shard_files_read_ahead(iso_shard_files *files, int64_t file, int64_t offset, size_t size);

/* Maps a whole file for reading; NULL when that fails. The caller unmaps it. */
const uint8_t *iso_shard_files_map(iso_shard_files *files, int64_t file, size_t *size);

#endif
