/* Encoded images. A file's content picks its decoder, never its name.
 * Errors are ISO_ERROR_DATA or ISO_ERROR_MEMORY, and leave naming the file to the caller. */
#ifndef ISO_DATA_DECODER_H
#define ISO_DATA_DECODER_H

#include "core/error.h"
#include "data/image.h"

/* What a caller lets a decoder leave out. Each callback may be NULL, and a decoder may ignore either. */
typedef struct {
    const void *context;
    /* From the header: by how much (1, 2, 4 or 8) both sides may shrink. This changes pixels. */
    int (*reduction)(const void *context, iso_sample_shape shape);
    /* From the shape after shrinking: the only pixels that will be read. This changes none of them. */
    iso_box (*region)(const void *context, iso_sample_shape shape);
} iso_decode_hints;

/* Gives an upright image of 1 or 3 channels, 8 or 16 bits deep, without alpha. `hints` may be NULL. */
iso_status iso_decode(const uint8_t *bytes, size_t size, const iso_decode_hints *hints, iso_scratch *scratch,
                      iso_image *image, iso_error *error);

/* The upright shape, from the header alone. */
iso_status iso_decode_shape(const uint8_t *bytes, size_t size, iso_scratch *scratch, iso_sample_shape *shape,
                            iso_error *error);

/* For the files in decoders/. */

typedef struct {
    const uint8_t *bytes;
    size_t size;
    iso_decode_hints hints;
    bool header_only; /* then only image.shape and orientation are filled */
    iso_scratch *scratch;
    iso_error *error;
    /* The results. The image is as stored; the caller turns it. */
    iso_image image;
    iso_orientation orientation;
} iso_decoding;

iso_status iso_decode_jpeg(iso_decoding *decoding);
iso_status iso_decode_png(iso_decoding *decoding);
iso_status iso_decode_webp(iso_decoding *decoding);
iso_status iso_decode_tiff(iso_decoding *decoding);
iso_status iso_decode_gif(iso_decoding *decoding);
iso_status iso_decode_bmp(iso_decoding *decoding);
iso_status iso_decode_pnm(iso_decoding *decoding);

static inline iso_status iso_decoding_truncated(const iso_decoding *decoding, const char *format) {
    return iso_fail(decoding->error, ISO_ERROR_DATA, "the %s file is truncated", format);
}

/* Sets image.shape, or refuses an image past the pixel limit. Call it before taking memory. */
iso_status iso_decoding_set_shape(iso_decoding *decoding, int64_t height, int64_t width, int channels);

/* Sets the orientation from an EXIF block, with or without the "Exif" before its TIFF header. */
iso_status iso_decoding_read_exif(iso_decoding *decoding, const uint8_t *exif, size_t size);

#endif
