#include "data/decoder.h"

#include "core/memory.h"

#include <inttypes.h>
#include <libexif/exif-data.h>
#include <string.h>

/* A row without a function lets the error name the kind. */
static const struct {
    const char *name;
    size_t offset;
    const char *signature;
    iso_status (*decode)(iso_decoding *decoding);
} formats[] = {
    {"JPEG", 0, "\xff\xd8\xff", iso_decode_jpeg},
    {"PNG", 0, "\x89PNG", iso_decode_png},
    {"GIF", 0, "GIF8", NULL},
    {"WebP", 8, "WEBP", NULL},
    {"TIFF", 0, "II*", NULL},
    {"TIFF", 0, "MM", NULL},
    {"BMP", 0, "BM", NULL},
    {"PNM", 0, "P5", NULL},
    {"PNM", 0, "P6", NULL},
    {"HEIF or AVIF", 4, "ftyp", NULL},
};

static iso_status run_decoder(iso_decoding *decoding) {
    if (decoding->size == 0)
        return iso_fail(decoding->error, ISO_ERROR_DATA, "the file is empty");
    decoding->orientation = ISO_ORIENT_KEEP;
    for (size_t i = 0; i < ISO_COUNT(formats); i++) {
        size_t length = strlen(formats[i].signature);
        if (decoding->size < formats[i].offset + length ||
            memcmp(decoding->bytes + formats[i].offset, formats[i].signature, length) != 0)
            continue;
        if (formats[i].decode)
            return formats[i].decode(decoding);
        return iso_fail(decoding->error, ISO_ERROR_DATA, "%s images are not supported, only JPEG and PNG",
                        formats[i].name);
    }
    return iso_fail(decoding->error, ISO_ERROR_DATA, "the content is not a JPEG or PNG image");
}

iso_status iso_decode(const uint8_t *bytes, size_t size, const iso_decode_hints *hints, iso_scratch *scratch,
                      iso_image *image, iso_error *error) {
    iso_decoding decoding = {.bytes = bytes, .size = size, .scratch = scratch, .error = error};
    if (hints)
        decoding.hints = *hints;
    iso_status status = run_decoder(&decoding);
    if (status != ISO_OK)
        return status;
    *image = decoding.image;
    return iso_image_orient(image, decoding.orientation, scratch) ? ISO_OK : iso_fail_memory(error);
}

iso_status iso_decode_shape(const uint8_t *bytes, size_t size, iso_scratch *scratch, iso_sample_shape *shape,
                            iso_error *error) {
    iso_decoding decoding = {
        .bytes = bytes, .size = size, .header_only = true, .scratch = scratch, .error = error};
    iso_status status = run_decoder(&decoding);
    if (status == ISO_OK)
        *shape = iso_orient_shape(decoding.image.shape, decoding.orientation);
    return status;
}

iso_status iso_decoding_set_shape(iso_decoding *decoding, int64_t height, int64_t width, int channels) {
    if (height * width > ISO_IMAGE_MAX_PIXELS)
        return iso_fail(decoding->error, ISO_ERROR_DATA,
                        "the header claims %" PRId64 "x%" PRId64 " pixels, past the limit of %d", height,
                        width, ISO_IMAGE_MAX_PIXELS);
    decoding->image.shape = (iso_sample_shape){(int)height, (int)width, channels};
    return ISO_OK;
}

iso_status iso_decoding_read_exif(iso_decoding *decoding, const uint8_t *exif, size_t size) {
    static const char prefix[6] = "Exif\0"; /* which libexif expects */
    uint8_t *block = iso_scratch_take(decoding->scratch, sizeof prefix + size);
    ExifData *data = block ? exif_data_new() : NULL;
    if (!data)
        return iso_fail_memory(decoding->error);
    memcpy(block, prefix, sizeof prefix);
    memcpy(block + sizeof prefix, exif, size);
    exif_data_unset_option(data, EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
    exif_data_load_data(data, block, (unsigned)(sizeof prefix + size));
    const ExifEntry *entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    ExifByteOrder order = exif_data_get_byte_order(data);
    uint32_t value = 0;
    if (entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= 2)
        value = exif_get_short(entry->data, order);
    else if (entry && entry->format == EXIF_FORMAT_LONG && entry->size >= 4)
        value = exif_get_long(entry->data, order);
    if (value >= ISO_ORIENT_KEEP && value <= ISO_ORIENT_TURN_LEFT)
        decoding->orientation = (iso_orientation)value;
    exif_data_unref(data);
    return ISO_OK;
}
