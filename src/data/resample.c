/* A separable filter, across and then down. Integer images are rounded and clipped after each pass, as in
 * Pillow: clipping bicubic overshoot only at the end would differ from it by many levels at sharp edges.
 * Rows stream through a small ring, so the work stays in the cache. */
#include "data/resample.h"

#include "core/memory.h"
#include "data/simd.h"

#include <math.h>
#include <string.h>

const char *const iso_filter_names[] = {"bilinear", "bicubic", NULL};

enum {
    BAND = 4,  /* rows filtered across together, sharing each weight */
    GROUP = 3, /* rows summed in one pass down */
};

/* One pixel; lanes past its channels hold its neighbours' numbers, and are overwritten. */
typedef float pixel_vector __attribute__((vector_size(16), aligned(4), may_alias));

/* output[i] = sum over t < taps of weights[i * taps + t] * input[first[i] + t] */
typedef struct {
    int count, taps;
    int *first;
    float *weights;
} axis;

/* The triangle, and Keys' cubic with a = -1/2. */
static double filter_value(iso_filter filter, double x) {
    x = fabs(x);
    if (filter == ISO_FILTER_BILINEAR)
        return x < 1 ? 1 - x : 0;
    if (x < 1)
        return 1 + x * x * (1.5 * x - 2.5);
    return x < 2 ? 2 - x * (4 - x * (2.5 - 0.5 * x)) : 0;
}

/* Plans outputs [offset, offset + count) of a resize from `from` to `to` pixels. */
static bool plan_axis(axis *plan, int from, int to, int offset, int count, iso_filter filter,
                      iso_scratch *scratch) {
    double scale = (double)from / to, stretch = fmax(scale, 1), squeeze = 1 / stretch;
    double reach = (filter == ISO_FILTER_BICUBIC ? 2 : 1) * stretch;
    int taps = (int)fmin(ceil(2 * reach), from);
    *plan = (axis){.count = count, .taps = taps};
    plan->first = iso_scratch_take(scratch, count * sizeof(int));
    plan->weights = iso_scratch_take(scratch, (size_t)count * taps * sizeof(float));
    double *raw = iso_scratch_take(scratch, taps * sizeof(double));
    if (!plan->first || !plan->weights || !raw)
        return false;
    for (int i = 0; i < count; i++) {
        double centre = (offset + i + 0.5) * scale, sum = 0;
        int first = ISO_MIN(ISO_MAX((int)(centre - reach + 0.5), 0), from - taps);
        for (int t = 0; t < taps; t++) {
            raw[t] = filter_value(filter, (first + t + 0.5 - centre) * squeeze);
            sum += raw[t];
        }
        plan->first[i] = first;
        for (int t = 0; t < taps; t++)
            plan->weights[(size_t)i * taps + t] = (float)(raw[t] / sum);
    }
    return true;
}

ISO_VECTORIZED static void resample_across(const axis *plan, size_t channels, const float *in, size_t in_step,
                                           float *out, size_t out_step) {
    const float *weights = plan->weights;
    const int *first = plan->first;
    int taps = plan->taps, count = plan->count;
    for (int x = 0; x < count; x++, weights += taps, out += channels) {
        const float *from = in + first[x] * channels;
        pixel_vector sums[BAND] = {0};
        for (int t = 0; t < taps; t++, from += channels)
#pragma GCC unroll 4
            for (int row = 0; row < BAND; row++)
                sums[row] += weights[t] * *(const pixel_vector *)(from + row * in_step);
#pragma GCC unroll 4
        for (int row = 0; row < BAND; row++)
            *(pixel_vector *)(out + row * out_step) = sums[row];
    }
}

/* The weighted sum of GROUP rows, added to `sums` or in their place. */
ISO_VECTORIZED static void resample_down(float *sums, bool add, const float *const rows[GROUP],
                                         const float weights[GROUP], size_t count) {
    const float *a = rows[0], *b = rows[1], *c = rows[2];
    float wa = weights[0], wb = weights[1], wc = weights[2];
    if (add) {
#pragma omp simd
        for (size_t i = 0; i < count; i++)
            sums[i] += wa * a[i] + wb * b[i] + wc * c[i];
    } else {
#pragma omp simd
        for (size_t i = 0; i < count; i++)
            sums[i] = wa * a[i] + wb * b[i] + wc * c[i];
    }
}

static inline int to_level(float value, int peak) {
    int level = (int)(value + 0.5f); /* NOLINT(bugprone-incorrect-roundings): negatives are clipped */
    level = level < 0 ? 0 : level;
    return level > peak ? peak : level;
}

ISO_VECTORIZED static void resample_round(float *values, size_t count, int peak) {
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        values[i] = (float)to_level(values[i], peak);
}

ISO_VECTORIZED static void resample_store(const float *values, void *row, size_t count, iso_depth depth) {
    uint8_t *bytes = row;
    uint16_t *words = row;
    if (depth == ISO_DEPTH_8) {
#pragma omp simd
        for (size_t i = 0; i < count; i++)
            bytes[i] = (uint8_t)to_level(values[i], UINT8_MAX);
    } else if (depth == ISO_DEPTH_16) {
#pragma omp simd
        for (size_t i = 0; i < count; i++)
            words[i] = (uint16_t)to_level(values[i], UINT16_MAX);
    } else {
        memcpy(row, values, count * sizeof(float));
    }
}

typedef struct {
    iso_image source;
    axis across, down;
    float *band; /* [BAND, band_step]: source rows as floats */
    float *ring; /* [ring_rows, ring_step]: source row y, filtered across, lies at y % ring_rows */
    float *sums;
    size_t band_step, ring_step;
    int ring_rows;
} resampler;

static float *ring_row(const resampler *self, int y) {
    return self->ring + (size_t)(y % self->ring_rows) * self->ring_step;
}

static void filter_band(const resampler *self, int top) {
    const iso_image *source = &self->source;
    size_t channels = source->shape.channels;
    for (int row = 0; row < BAND; row++)
        iso_depth_widen(source->depth, iso_image_row(source, ISO_MIN(top + row, source->shape.height - 1)),
                        self->band + row * self->band_step, source->shape.width * channels);
    float *rows = ring_row(self, top);
    resample_across(&self->across, channels, self->band, self->band_step, rows, self->ring_step);
    for (int row = 0; row < BAND && source->depth != ISO_DEPTH_FLOAT; row++)
        resample_round(rows + row * self->ring_step, self->across.count * channels,
                       (int)iso_depth_peak(source->depth));
}

static void filter_down(const resampler *self, int y, size_t count) {
    int taps = self->down.taps, first = self->down.first[y];
    const float *weights = self->down.weights + (size_t)y * taps;
    for (int t = 0; t < taps; t += GROUP) {
        const float *rows[GROUP];
        float group_weights[GROUP];
        for (int i = 0; i < GROUP; i++) {
            rows[i] = ring_row(self, first + ISO_MIN(t + i, taps - 1));
            group_weights[i] = t + i < taps ? weights[t + i] : 0;
        }
        resample_down(self->sums, t > 0, rows, group_weights, count);
    }
}

static bool take_buffers(resampler *self, iso_scratch *scratch) {
    int channels = self->source.shape.channels;
    /* Each row has room for the last pixel's spare lanes. */
    self->band_step = iso_round_up((int64_t)self->source.shape.width * channels + 4, 16);
    self->ring_step = iso_round_up((int64_t)self->across.count * channels + 4, 16);
    self->ring_rows = (int)iso_round_up(self->down.taps + BAND - 1, BAND);
    self->band = iso_scratch_take(scratch, BAND * self->band_step * sizeof(float));
    self->ring = iso_scratch_take(scratch, self->ring_rows * self->ring_step * sizeof(float));
    self->sums = iso_scratch_take(scratch, self->ring_step * sizeof(float));
    if (!self->band || !self->ring || !self->sums)
        return false;
    memset(self->band, 0, BAND * self->band_step * sizeof(float));
    return true;
}

bool iso_image_resample(iso_image *image, int height, int width, iso_box kept, iso_filter filter,
                        iso_scratch *scratch) {
    if (height == image->shape.height && width == image->shape.width)
        return iso_image_crop(image, kept, scratch);
    if (!iso_image_is_plain(image) && !iso_image_to_floats(image, NULL, scratch))
        return false;
    resampler self = {.source = *image};
    iso_sample_shape from = image->shape, to = {kept.height, kept.width, from.channels};
    uint8_t *pixels = iso_image_create(image, to, self.source.depth, scratch);
    if (!pixels || !plan_axis(&self.across, from.width, width, kept.left, kept.width, filter, scratch) ||
        !plan_axis(&self.down, from.height, height, kept.top, kept.height, filter, scratch) ||
        !take_buffers(&self, scratch))
        return false;

    size_t count = (size_t)to.width * to.channels;
    int next_band = self.down.first[0] / BAND * BAND;
    for (int y = 0; y < to.height; y++) {
        for (; next_band < self.down.first[y] + self.down.taps; next_band += BAND)
            filter_band(&self, next_band);
        filter_down(&self, y, count);
        resample_store(self.sums, pixels + y * image->row_bytes, count, image->depth);
    }
    return true;
}
