#include "core/memory.h"
#include "data/shards/member.h"

#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

typedef struct {
    struct jpeg_compress_struct info;
    struct jpeg_error_mgr errors;
    struct jpeg_destination_mgr destination;
    jmp_buf escape;
} writer;

static void on_error(j_common_ptr info) {
    longjmp(((writer *)info->client_data)->escape, 1);
}

static void do_nothing(j_compress_ptr info) {
    (void)info;
}

static boolean on_full(j_compress_ptr info) {
    on_error((j_common_ptr)info);
    return FALSE;
}

static bool compress(writer *self, const iso_image *image, int quality) {
    struct jpeg_compress_struct *info = &self->info;
    if (setjmp(self->escape))
        return false;
    jpeg_create_compress(info);
    info->dest = &self->destination;
    info->image_height = image->shape.height;
    info->image_width = image->shape.width;
    info->input_components = image->shape.channels;
    info->in_color_space = image->shape.channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(info);
    jpeg_set_quality(info, quality, TRUE);
    /* The images are small already, so colour keeps its full resolution. */
    info->comp_info[0].h_samp_factor = info->comp_info[0].v_samp_factor = 1;
    jpeg_start_compress(info, TRUE);
    for (int y = 0; y < image->shape.height; y++)
        jpeg_write_scanlines(info, &(JSAMPROW){(JSAMPROW)iso_image_row(image, y)}, 1);
    jpeg_finish_compress(info);
    return true;
}

iso_status iso_member_encode_jpeg(const iso_image *image, int quality, iso_scratch *scratch,
                                  iso_member *member, iso_error *error) {
    iso_sample_shape shape = image->shape;
    if (image->depth != ISO_DEPTH_8 || (shape.channels != 1 && shape.channels != 3) ||
        ISO_MAX(shape.height, shape.width) > JPEG_MAX_DIMENSION)
        return iso_fail(error, ISO_ERROR_USAGE,
                        "JPEG cannot hold %dx%dx%d values of %d bits; use --format raw", shape.height,
                        shape.width, shape.channels, 8 * (int)image->depth);
    /* Noise at quality 100 takes under two bytes a value. */
    size_t room =
        4096 + 3 * iso_round_up(shape.height, DCTSIZE) * iso_round_up(shape.width, DCTSIZE) * shape.channels;
    uint8_t *bytes = iso_scratch_take(scratch, room);
    writer self = {.destination = {bytes, room, do_nothing, on_full, do_nothing}};
    self.info.err = jpeg_std_error(&self.errors);
    self.info.client_data = &self;
    self.errors.error_exit = on_error;
    bool done = bytes && compress(&self, image, quality);
    jpeg_destroy_compress(&self.info);
    *member = (iso_member){"jpg", bytes, room - self.destination.free_in_buffer};
    return done ? ISO_OK : iso_fail_memory(error);
}
