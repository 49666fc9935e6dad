/* An array, and where it lives. */
#ifndef ISOTRAIN_BUFFER_H
#define ISOTRAIN_BUFFER_H

#include <stdint.h>

typedef enum {
    ISO_TYPE_FLOAT32 = 1,
    ISO_TYPE_INT32 = 2,
    ISO_TYPE_INT64 = 3,
} iso_type;

typedef enum {
    ISO_DEVICE_CPU = 1,
    ISO_DEVICE_CUDA = 2,
} iso_device_kind;

/* Row-major, without gaps. On a CPU the elements are ready, and `queue` is NULL. On another device they are
 * ready for work that is put on `queue`, which is that device's own kind of stream. */
typedef struct {
    void *data; /* NULL where there is no such array */
    iso_type type;
    int dimensions;
    int64_t shape[8];
    iso_device_kind device;
    int device_index;
    void *queue;
} iso_buffer;

#endif
