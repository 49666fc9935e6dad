#ifndef ISO_DATA_SHAPE_H
#define ISO_DATA_SHAPE_H

#include <isotrain/data.h>

static inline int64_t iso_sample_shape_size(iso_sample_shape shape) {
    return (int64_t)shape.height * shape.width * shape.channels;
}

static inline bool iso_sample_shape_equal(iso_sample_shape a, iso_sample_shape b) {
    return a.height == b.height && a.width == b.width && a.channels == b.channels;
}

#endif
