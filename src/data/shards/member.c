#include "data/shards/member.h"

#include "core/memory.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NPY_MAGIC "\x93NUMPY"

enum {
    NPY_HEADER_BYTES = 128, /* as written, with the magic */
    NPY_PREAMBLE_BYTES = 10,
    MAX_HEADER_BYTES = 1024,
};

static const char *const npy_types[] = {
    [ISO_DEPTH_8] = "|u1", [ISO_DEPTH_16] = "<u2", [ISO_DEPTH_FLOAT] = "<f4"};

/* Returns the rank, or 0. */
static int parse_shape(const char *header, int64_t sizes[4]) {
    const char *at = strchr(header, '(');
    int rank = 0;
    for (char *end = NULL; at && rank < 4 && *(at += strspn(at, "(, ")) != ')'; at = end, rank++) {
        sizes[rank] = strtoll(at, &end, 10);
        if (sizes[rank] < 1 || sizes[rank] > ISO_IMAGE_MAX_PIXELS)
            return 0;
    }
    return rank;
}

static bool is_channel_count(int64_t size) {
    return size == 1 || size == 3;
}

/* Copies values that are misaligned, or in planes, to [height, width, channels]. */
static bool gather(iso_image *image, bool planar, iso_scratch *scratch) {
    const uint8_t *from = image->pixels;
    size_t pixels = (size_t)image->shape.height * image->shape.width, channels = image->shape.channels;
    size_t bytes = image->depth;
    uint8_t *to = iso_image_create(image, image->shape, image->depth, scratch);
    for (size_t i = 0; to && i < pixels * channels; i++)
        memcpy(to + i * bytes, from + (planar ? i % channels * pixels + i / channels : i) * bytes, bytes);
    return to != NULL;
}

static iso_status check_finite(const iso_image *image, iso_error *error) {
    for (int64_t i = 0; image->depth == ISO_DEPTH_FLOAT && i < iso_sample_shape_size(image->shape); i++)
        if (!isfinite(((const float *)image->pixels)[i]))
            return iso_fail(error, ISO_ERROR_DATA, "the array holds a value that is not finite");
    return ISO_OK;
}

static iso_status decode_npy(const uint8_t *bytes, size_t size, iso_scratch *scratch, iso_image *image,
                             iso_error *error) {
    size_t length = bytes[8] | bytes[9] << 8, start = NPY_PREAMBLE_BYTES + length;
    if (bytes[6] != 1 || length >= MAX_HEADER_BYTES || start > size)
        return iso_fail(error, ISO_ERROR_DATA, "the array's header is damaged, or not of version 1");
    char header[MAX_HEADER_BYTES];
    memcpy(header, bytes + NPY_PREAMBLE_BYTES, length);
    header[length] = '\0';
    int depth = ISO_DEPTH_FLOAT;
    while (depth && !strstr(header, npy_types[depth]))
        depth /= 2;
    int64_t sizes[4] = {0};
    int rank = parse_shape(header, sizes);
    bool last = rank == 3 && is_channel_count(sizes[2]),
         planar = rank == 3 && !last && is_channel_count(sizes[0]);
    if (!depth || strstr(header, "True") || !(rank == 2 || last || planar))
        return iso_fail(
            error, ISO_ERROR_DATA,
            "the array must be uint8, uint16 or float32 in C order, and [H, W], [H, W, C] or [C, H, W] "
            "with 1 or 3 channels");
    iso_sample_shape shape = {(int)sizes[planar], (int)sizes[planar + 1],
                              rank == 2 ? 1 : (int)sizes[planar ? 0 : 2]};
    if ((int64_t)shape.height * shape.width > ISO_IMAGE_MAX_PIXELS)
        return iso_fail(error, ISO_ERROR_DATA, "the array is past the limit of %d pixels",
                        ISO_IMAGE_MAX_PIXELS);
    if ((size_t)iso_sample_shape_size(shape) * depth > size - start)
        return iso_fail(error, ISO_ERROR_DATA, "the array is truncated");
    *image = iso_image_view(shape, (iso_depth)depth, bytes + start);
    if ((planar || start % depth) && !gather(image, planar, scratch))
        return iso_fail_memory(error);
    return check_finite(image, error);
}

iso_status iso_member_decode(const uint8_t *bytes, size_t size, iso_scratch *scratch, iso_record *record,
                             iso_error *error) {
    *record = (iso_record){0};
    if (size >= NPY_PREAMBLE_BYTES && memcmp(bytes, NPY_MAGIC, strlen(NPY_MAGIC)) == 0)
        return decode_npy(bytes, size, scratch, &record->image, error);
    record->encoded = bytes;
    record->encoded_bytes = size;
    return ISO_OK;
}

iso_status iso_member_encode_npy(const iso_image *image, iso_scratch *scratch, iso_member *member,
                                 iso_error *error) {
    iso_sample_shape shape = image->shape;
    size_t row_bytes = shape.width * iso_image_pixel_bytes(image),
           size = NPY_HEADER_BYTES + row_bytes * shape.height;
    uint8_t *bytes = iso_scratch_take(scratch, size);
    if (!bytes)
        return iso_fail_memory(error);
    int used = snprintf((char *)bytes, NPY_HEADER_BYTES,
                        NPY_MAGIC "\1%c%c%c{'descr': '%s', 'fortran_order': False, 'shape': (%d, %d, %d), }",
                        0, NPY_HEADER_BYTES - NPY_PREAMBLE_BYTES, 0, npy_types[image->depth], shape.height,
                        shape.width, shape.channels);
    memset(bytes + used, ' ', NPY_HEADER_BYTES - used);
    bytes[NPY_HEADER_BYTES - 1] = '\n';
    for (int y = 0; y < shape.height; y++)
        memcpy(bytes + NPY_HEADER_BYTES + y * row_bytes, iso_image_row(image, y), row_bytes);
    *member = (iso_member){"npy", bytes, size};
    return ISO_OK;
}
