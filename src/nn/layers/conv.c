/* nn.Conv2d. The weights are [filters, channels / groups, height, width]. */
#include "nn/correlation.h"

static iso_status shape(iso_layer *layer, const iso_layer_context *context, iso_error *error) {
    (void)context;
    iso_status status = iso_window_slide(layer, layer->conv.filters, error);
    return status ? status : iso_conv_check_groups(layer, error);
}

static void tensors(const iso_layer *layer, const iso_layer_context *context, iso_tensor *by_role) {
    iso_conv_tensors(layer, context, layer->input, layer->output, by_role);
}

static iso_correlation correlation(const iso_layer *layer, const iso_layer_call *call) {
    return (iso_correlation){layer->input, layer->output, layer->window, layer->conv.groups, call->samples};
}

static void forward(const iso_layer *layer, const iso_layer_call *call) {
    iso_correlation c = correlation(layer, call);
    iso_correlate_to_narrow(&c, call->weights + layer->weight, iso_conv_bias(layer, call), call->input,
                            call->output);
}

static void backward(const iso_layer *layer, const iso_layer_call *call) {
    iso_correlation c = correlation(layer, call);
    iso_correlate_to_weight(&c, call->input, call->output_gradient, call->gradient + layer->weight);
    iso_conv_bias_gradient(layer, call);
    if (call->input_gradient)
        iso_correlate_to_wide(&c, call->weights + layer->weight, NULL, call->output_gradient,
                              call->input_gradient);
}

const iso_layer_type iso_conv_type = {"conv", iso_conv_options, shape, tensors, forward, backward};
