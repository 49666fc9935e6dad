/* Chooses an op for each layer, by rule, and folds bias, batch norm and ReLU into the maps. */
#include "backend/cpu/plan.h"
#include "core/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static iso_cpu_map plain_map(iso_shape shape, int lanes) {
    return (iso_cpu_map){.shape = shape,
                         .stride = (int)iso_round_up(shape.channels, lanes),
                         .bias = ISO_NO_WEIGHTS,
                         .floor = -INFINITY,
                         .ceiling = INFINITY};
}

/* Sets op->type, and returns how many layers it takes. Where no type can start at this layer (batch
 * norm after a ReLU, most convolutions of the input), a copy makes a fresh map to start from. */
static int choose_type(const iso_cpu_kernels *kernels, iso_cpu_op *op, int layers_left) {
    const iso_cpu_op_type *types[] = {kernels->winograd, kernels->matmul, kernels->pool,
                                      kernels->library,  kernels->copy,   kernels->reference};
    /* The yardstick for the hand-written convolutions. */
    const char *only_library = getenv("ISOTRAIN_ONEDNN_ONLY");
    if (only_library && strcmp(only_library, "1") == 0)
        types[0] = kernels->library;
    for (size_t i = 0; layers_left > 0 && i < ISO_COUNT(types); i++) {
        int taken = types[i]->accepts(op, layers_left);
        if (taken > 0) {
            op->type = types[i];
            return taken;
        }
    }
    op->type = kernels->copy;
    return 0;
}

/* Folds the layers from `layer` on into the map for as long as they fit, and returns the next one. */
static const iso_layer *fold_layers(iso_cpu_map *map, const iso_layer *layer, const iso_layer *end) {
    for (; layer < end; layer++) {
        bool clamped = map->floor == 0;
        if (layer->kind == ISO_LAYER_BATCH_NORM && !map->norm && !clamped) {
            map->norm = layer;
            map->needs_gradient = true;
        } else if (layer->kind == ISO_LAYER_RELU) {
            map->floor = 0;
        } else if (layer->kind == ISO_LAYER_CLIPPED_RELU) {
            map->floor = 0;
            map->ceiling = fminf(map->ceiling, (float)layer->ceiling);
        } else if (layer->kind != ISO_LAYER_FLATTEN || map->shape.height * map->shape.width != 1) {
            break;
        }
    }
    return layer;
}

static void chain_ops(iso_cpu_plan *plan, const iso_graph *graph) {
    const iso_layer *layer = graph->layers, *end = graph->layers + graph->layer_count;
    plan->maps[0] = plain_map(graph->input, 1);
    do {
        iso_cpu_op *op = &plan->ops[plan->count];
        iso_cpu_map *output = &plan->maps[plan->count + 1];
        *op = (iso_cpu_op){.layer = layer, .input = output - 1, .output = output, .first = plan->count == 0};
        int taken = choose_type(plan->kernels, op, (int)(end - layer));
        layer += taken;
        op->layer = taken ? layer - 1 : NULL;
        *output = plain_map(taken ? layer[-1].output : op->input->shape, plan->kernels->lanes);
        output->needs_gradient = op->input->needs_gradient || (taken && layer[-1].weight != ISO_NO_WEIGHTS);
        output->bias = taken ? layer[-1].bias : ISO_NO_WEIGHTS;
        layer = fold_layers(output, layer, end);
        plan->count++;
    } while (layer < end);
    plan->ops[plan->count].input = &plan->maps[plan->count];
}

iso_status iso_cpu_plan_build(iso_cpu_plan *plan, const iso_program_options *options, iso_error *error) {
    iso_status status = iso_cpu_choose_kernels(&plan->kernels, error);
    if (status != ISO_OK)
        return status;
    /* An op a layer at most, with a copy before them and the loss after. */
    size_t most = (size_t)options->graph->layer_count + 2;
    plan->ops = calloc(most, sizeof *plan->ops);
    plan->maps = calloc(most, sizeof *plan->maps);
    if (!plan->ops || !plan->maps)
        return iso_fail_memory(error);
    chain_ops(plan, options->graph);
    for (int i = 0; i < plan->count; i++) {
        iso_cpu_op *op = &plan->ops[i];
        status = op->type->create(op, options, error);
        if (status != ISO_OK) {
            if (op->layer)
                iso_error_prefix(error, "layer %d (%s)", op->layer->index, iso_layer_name(op->layer->kind));
            return status;
        }
    }
    plan->kernels->plan_loss(&plan->ops[plan->count], options);
    return ISO_OK;
}

void iso_cpu_plan_release(iso_cpu_plan *plan) {
    for (int i = 0; i < plan->count; i++) {
        iso_cpu_op *op = &plan->ops[i];
        if (op->type->destroy)
            op->type->destroy(op);
        free(op->state);
        free(op->packed);
    }
    free(plan->ops);
    free(plan->maps);
}
