/* nn.LeakyReLU. */
#include "nn/layer_type.h"

static const iso_option options[] = {
    {"slope", ISO_OPTION_REAL, ISO_LAYER_FIELD(slope), "0.01", 0, 1, NULL},
    {0},
};

static void forward(const iso_layer *layer, const iso_layer_call *call) {
    for (int64_t i = 0; i < iso_input_count(layer, call); i++) {
        call->output[i] = call->input[i] * (call->input[i] > 0 ? 1 : (float)layer->slope);
    }
}

static void backward(const iso_layer *layer, const iso_layer_call *call) {
    for (int64_t i = 0; i < iso_input_count(layer, call); i++) {
        call->input_gradient[i] = call->output_gradient[i] * (call->input[i] > 0 ? 1 : (float)layer->slope);
    }
}

const iso_layer_type iso_leaky_relu_type = {"leaky_relu", options, NULL, NULL, forward, backward};
