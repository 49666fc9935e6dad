/* nn.Hardtanh(0, ceiling). The comparisons let NaN through. */
#include "nn/layer_type.h"

static const iso_option options[] = {
    {"ceiling", ISO_OPTION_REAL, ISO_LAYER_FIELD(ceiling), "6", 1e-6, 1e9, NULL},
    {0},
};

static void forward(const iso_layer *layer, const iso_layer_call *call) {
    for (int64_t i = 0; i < iso_input_count(layer, call); i++) {
        float x = call->input[i], ceiling = (float)layer->ceiling;
        call->output[i] = x <= 0 ? 0 : x >= ceiling ? ceiling : x;
    }
}

static void backward(const iso_layer *layer, const iso_layer_call *call) {
    for (int64_t i = 0; i < iso_input_count(layer, call); i++) {
        bool clipped = call->input[i] <= 0 || call->input[i] >= (float)layer->ceiling;
        call->input_gradient[i] = clipped ? 0 : call->output_gradient[i];
    }
}

const iso_layer_type iso_clipped_relu_type = {"clipped_relu", options, NULL, NULL, forward, backward};
