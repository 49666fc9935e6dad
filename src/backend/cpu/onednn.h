/* A convolution in oneDNN 2 or 3, on dense [samples, height, width, channels] arrays.
 * oneDNN's sums change with its thread count, so each primitive is made and run on one thread. */
#ifndef ISO_BACKEND_CPU_ONEDNN_H
#define ISO_BACKEND_CPU_ONEDNN_H

#include "nn/layer.h"

typedef struct iso_onednn_conv iso_onednn_conv;

typedef enum {
    ISO_ONEDNN_FORWARD, /* source to destination */
    ISO_ONEDNN_DATA,    /* the destination's gradient to the source's */
    ISO_ONEDNN_WEIGHTS, /* the source and the destination's gradient to the weights' */
    ISO_ONEDNN_PASSES,
} iso_onednn_pass;

typedef struct {
    iso_shape source, destination;
    iso_window window;
    int groups;
    int max_samples;
    int threads; /* that may run it at once, each under its own number */
    int lanes;   /* oneDNN uses no wider vectors; the first call in a process decides */
    bool passes[ISO_ONEDNN_PASSES];
} iso_onednn_options;

/* Destroy `*conv` after a failure too. */
iso_status iso_onednn_create(const iso_onednn_options *options, iso_onednn_conv **conv, iso_error *error);
void iso_onednn_destroy(iso_onednn_conv *conv);

/* The size of a weight gradient in oneDNN's own layout, in which gradients may be added. */
size_t iso_onednn_gradient_floats(const iso_onednn_conv *conv);

/* These return false on failure. `weights` and `gradient` have PyTorch's shape. */
bool iso_onednn_load_weights(iso_onednn_conv *conv, iso_onednn_pass pass, int thread, const float *weights);
bool iso_onednn_run(iso_onednn_conv *conv, iso_onednn_pass pass, int thread, int samples, float *source,
                    float *destination, float *own_gradient);
bool iso_onednn_store_gradient(iso_onednn_conv *conv, int thread, float *own_gradient, float *gradient);

/* The version and instruction set, which decide the rounding. */
void iso_onednn_describe(char *text, size_t size);

#endif
