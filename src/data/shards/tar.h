/* The headers of tar files: ustar, with PAX's and GNU's long names. Members stay where they are, so that a
 * source can read them by offset. */
#ifndef ISO_DATA_SHARDS_TAR_H
#define ISO_DATA_SHARDS_TAR_H

#include "core/error.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum {
    ISO_TAR_BLOCK = 512,
    ISO_TAR_NAME_BYTES = 4096,
};

typedef struct {
    char name[ISO_TAR_NAME_BYTES];
    int64_t offset, bytes; /* of its content */
    bool is_regular;       /* else a link, a device or a sparse file */
} iso_tar_member;

typedef struct {
    FILE *file;
    int64_t file_bytes;
    int64_t next; /* the next header's offset; starts at 0 */
} iso_tar_reader;

/* Gives the next member that is not a folder, or an empty name at the end. The content of a member lies
 * within the file. Errors leave naming the file to the caller. */
iso_status iso_tar_next(iso_tar_reader *reader, iso_tar_member *member, iso_error *error);

iso_status iso_tar_read(iso_tar_reader *reader, int64_t offset, void *bytes, size_t size, iso_error *error);

/* A header without time or owner, for a name below 100 bytes and a size below 8 GiB. */
void iso_tar_write_header(uint8_t header[ISO_TAR_BLOCK], const char *name, size_t bytes);

#endif
