/* What resample.c and resample_bytes.c share. */
#ifndef ISO_DATA_RESAMPLE_AXIS_H
#define ISO_DATA_RESAMPLE_AXIS_H

#include "data/image.h"

/* output[i] = sum over t < taps of weights[i * taps + t] * input[first[i] + t], for i < count */
typedef struct {
    int count, taps;
    int *first; /* never falls */
    double *weights;
} iso_axis;

/* Filters an 8-bit image into [down->count, across->count, channels]. False when memory runs out. */
bool iso_resample_bytes(const iso_image *source, const iso_axis *across, const iso_axis *down,
                        uint8_t *pixels, iso_scratch *scratch);

#endif
