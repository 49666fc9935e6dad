/* The three sums behind both conv and transposed_conv. A window slides over the `wide` side and gives
 * the `narrow` side: conv goes from wide to narrow, and its transpose the other way. For both, the
 * weights are [narrow channels, wide channels / groups, height, width]. */
#ifndef ISO_NN_CORRELATION_H
#define ISO_NN_CORRELATION_H

#include "nn/window.h"

typedef struct {
    iso_shape wide, narrow;
    iso_window window;
    int groups, samples;
} iso_correlation;

/* `bias` may be NULL. */
void iso_correlate_to_narrow(const iso_correlation *c, const float *weight, const float *bias,
                             const float *wide, float *narrow);
void iso_correlate_to_wide(const iso_correlation *c, const float *weight, const float *bias,
                           const float *narrow, float *wide);
void iso_correlate_to_weight(const iso_correlation *c, const float *wide, const float *narrow, float *weight);

/* What the two layers have in common besides. */
extern const iso_option iso_conv_options[];
iso_status iso_conv_check_groups(const iso_layer *layer, iso_error *error);
void iso_conv_tensors(const iso_layer *layer, const iso_layer_context *context, iso_shape wide,
                      iso_shape narrow, iso_tensor *tensors);
const float *iso_conv_bias(const iso_layer *layer, const iso_layer_call *call);
void iso_conv_bias_gradient(const iso_layer *layer, const iso_layer_call *call);

#endif
