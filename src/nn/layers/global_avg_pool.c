/* nn.AdaptiveAvgPool2d(1): an average pool whose window is the whole image. */
#include "nn/window.h"

static iso_status shape(iso_layer *layer, const iso_layer_context *context, iso_error *error) {
    (void)context;
    iso_shape input = layer->input;
    layer->window = (iso_window){.size = {input.height, input.width}, .stride = {input.height, input.width}};
    return iso_window_slide(layer, input.channels, error);
}

const iso_layer_type iso_global_avg_pool_type = {"global_avg_pool",   NULL, shape, NULL, iso_average_forward,
                                                 iso_average_backward};
