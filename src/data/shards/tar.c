#include "data/shards/tar.h"

#include "core/memory.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Where a header's fields start, and their widths. */
enum {
    NAME_BYTES = 100,
    MODE = 100,
    OWNER = 108,
    GROUP = 116,
    SIZE = 124,
    SIZE_BYTES = 12,
    TIME = 136,
    CHECKSUM = 148,
    CHECKSUM_BYTES = 8,
    TYPE = 156,
    MAGIC = 257,
    PREFIX = 345,
    PREFIX_BYTES = 155,
};

enum {
    MAX_EXTENSION_BYTES = 1 << 20
};

static int64_t sum_header(const uint8_t *header) {
    int64_t sum = CHECKSUM_BYTES * ' ';
    for (int i = 0; i < ISO_TAR_BLOCK; i++)
        sum += i >= CHECKSUM && i < CHECKSUM + CHECKSUM_BYTES ? 0 : header[i];
    return sum;
}

/* Octal, or big-endian after a byte of 0x80. Negative when it is neither, or too large. */
static int64_t parse_number(const uint8_t *field, int width) {
    int64_t value = 0;
    if (field[0] == 0x80) {
        for (int i = 1; i < width && value >= 0; i++)
            value = value >> 52 ? -1 : value << 8 | field[i];
        return value;
    }
    int i = 0;
    while (i < width && field[i] == ' ')
        i++;
    for (; i < width && field[i] >= '0' && field[i] <= '7'; i++)
        value = value * 8 + field[i] - '0';
    return i == width || field[i] == ' ' || field[i] == '\0' ? value : -1;
}

static iso_status refuse_cut(const iso_tar_reader *reader, iso_error *error) {
    return iso_fail(error, ISO_ERROR_DATA,
                    "the tar file is cut off at byte %" PRId64
                    "; copy it again, or see that its writer closes it",
                    reader->file_bytes);
}

iso_status iso_tar_read(iso_tar_reader *reader, int64_t offset, void *bytes, size_t size, iso_error *error) {
    if ((int64_t)size > reader->file_bytes - offset)
        return refuse_cut(reader, error);
    errno = EIO;
    if (fseeko(reader->file, offset, SEEK_SET) != 0 || fread(bytes, 1, size, reader->file) != size)
        return iso_fail(error, ISO_ERROR_IO, "cannot read it: %s", strerror(errno));
    return ISO_OK;
}

static iso_status refuse_header(int64_t offset, iso_error *error) {
    if (offset == 0)
        return iso_fail(error, ISO_ERROR_DATA, "it is not a tar file");
    return iso_fail(error, ISO_ERROR_DATA, "the tar header at byte %" PRId64 " is damaged", offset);
}

static iso_status set_name(iso_tar_member *member, const char *name, size_t length, iso_error *error) {
    if (length >= sizeof member->name)
        return iso_fail(error, ISO_ERROR_DATA, "a member's name is past the limit of %d bytes",
                        ISO_TAR_NAME_BYTES - 1);
    memcpy(member->name, name, length);
    member->name[length] = '\0';
    return ISO_OK;
}

/* Records of the form "LENGTH KEY=VALUE\n". `text` ends in a NUL that `size` does not count. */
static iso_status parse_pax(const char *text, int64_t size, int64_t offset, iso_tar_member *member,
                            iso_error *error) {
    iso_status status = ISO_OK;
    for (const char *at = text; status == ISO_OK && *at;) {
        char *key = NULL;
        int64_t length = strtoll(at, &key, 10);
        if (*key++ != ' ' || length <= key - at || length > text + size - at || at[length - 1] != '\n')
            return refuse_header(offset, error);
        at += length;
        if (strncmp(key, "path=", 5) == 0)
            status = set_name(member, key + 5, at - 1 - (key + 5), error);
        else if (strncmp(key, "size=", 5) == 0)
            member->bytes = strtoll(key + 5, NULL, 10);
        else if (strncmp(key, "GNU.sparse.", 11) == 0)
            member->is_regular = false;
    }
    return status;
}

/* A header that speaks of the member after it. */
static iso_status read_extension(iso_tar_reader *reader, char type, int64_t size, iso_tar_member *member,
                                 iso_error *error) {
    if (size > MAX_EXTENSION_BYTES)
        return iso_fail(error, ISO_ERROR_DATA, "an extended tar header is past the limit of 1 MiB");
    char *text = calloc(size + 1, 1);
    iso_status status = text ? iso_tar_read(reader, reader->next, text, size, error) : iso_fail_memory(error);
    if (status == ISO_OK)
        status = type == 'L' ? set_name(member, text, strlen(text), error)
                             : parse_pax(text, size, reader->next, member, error);
    free(text);
    return status;
}

/* GNU's headers keep other things where POSIX has the prefix. */
static void take_name(const uint8_t *header, iso_tar_member *member) {
    bool has_prefix = memcmp(header + MAGIC, "ustar", 6) == 0 && header[PREFIX];
    snprintf(member->name, sizeof member->name, "%.*s%s%.*s", has_prefix ? PREFIX_BYTES : 0, header + PREFIX,
             has_prefix ? "/" : "", NAME_BYTES, header);
}

static void forget(iso_tar_member *member) {
    member->name[0] = '\0';
    member->bytes = -1;
    member->is_regular = true;
}

iso_status iso_tar_next(iso_tar_reader *reader, iso_tar_member *member, iso_error *error) {
    static const uint8_t zeros[ISO_TAR_BLOCK];
    forget(member);
    bool blank = false;
    while (reader->next < reader->file_bytes) {
        uint8_t header[ISO_TAR_BLOCK];
        iso_status status = iso_tar_read(reader, reader->next, header, sizeof header, error);
        if (status != ISO_OK)
            return status;
        blank = memcmp(header, zeros, sizeof header) == 0;
        int64_t size = parse_number(header + SIZE, SIZE_BYTES);
        if (!blank && (size < 0 || parse_number(header + CHECKSUM, CHECKSUM_BYTES) != sum_header(header)))
            return refuse_header(reader->next, error);
        reader->next += ISO_TAR_BLOCK;
        if (blank) /* the end, unless another tar file was appended */
            continue;
        char type = (char)header[TYPE];
        bool extends = type == 'x' || type == 'L', is_member = !extends && type != 'g' && type != 'K';
        if (is_member && member->bytes >= 0)
            size = member->bytes;
        if (type >= '1' && type <= '6')
            size = 0;
        if (size > reader->file_bytes - reader->next)
            return refuse_cut(reader, error);
        if (extends && (status = read_extension(reader, type, size, member, error)) != ISO_OK)
            return status;
        member->offset = reader->next;
        reader->next += iso_round_up(size, ISO_TAR_BLOCK);
        if (!is_member)
            continue;
        if (!member->name[0])
            take_name(header, member);
        member->bytes = size;
        member->is_regular &= type == '0' || type == '\0' || type == '7';
        if (type != '5' && member->name[0] && member->name[strlen(member->name) - 1] != '/')
            return ISO_OK;
        forget(member);
    }
    member->name[0] = '\0';
    /* Only the blank blocks tell a whole file from one that was cut between two members. */
    return blank ? ISO_OK : refuse_cut(reader, error);
}

void iso_tar_write_header(uint8_t header[ISO_TAR_BLOCK], const char *name, size_t bytes) {
    char *text = memset(header, 0, ISO_TAR_BLOCK);
    snprintf(text, NAME_BYTES, "%s", name);
    memcpy(text + MODE, "0000644", 8);
    memcpy(text + OWNER, "0000000", 8);
    memcpy(text + GROUP, "0000000", 8);
    snprintf(text + SIZE, SIZE_BYTES, "%011zo", bytes & 077777777777);
    memcpy(text + TIME, "00000000000", 12);
    text[TYPE] = '0';
    memcpy(text + MAGIC, "ustar", 6);
    text[MAGIC + 6] = text[MAGIC + 7] = '0';
    snprintf(text + CHECKSUM, CHECKSUM_BYTES, "%06o", (unsigned)sum_header(header) & 0777777);
    text[CHECKSUM + CHECKSUM_BYTES - 1] = ' ';
}
