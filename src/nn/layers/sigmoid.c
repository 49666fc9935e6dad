/* nn.Sigmoid: y = 1 / (1 + exp(-x)), whose derivative is y (1 - y). */
#include "nn/layer_type.h"

#include <math.h>

static void forward(const iso_layer *layer, const iso_layer_call *call) {
    for (int64_t i = 0; i < iso_input_count(layer, call); i++) {
        call->output[i] = (float)(1 / (1 + exp(-(double)call->input[i])));
    }
}

static void backward(const iso_layer *layer, const iso_layer_call *call) {
    for (int64_t i = 0; i < iso_input_count(layer, call); i++) {
        double y = call->output[i];
        call->input_gradient[i] = (float)(call->output_gradient[i] * y * (1 - y));
    }
}

const iso_layer_type iso_sigmoid_type = {"sigmoid", NULL, NULL, NULL, forward, backward};
