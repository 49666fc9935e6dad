/* Max and average pools whose windows do not overlap. A task is one row of the output. */
#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/kernels/map.h"
#include "core/memory.h"

static int accepts(const iso_cpu_op *op, int layers_left) {
    (void)layers_left;
    const iso_layer *layer = op->layer;
    if (op->first || (layer->kind != ISO_LAYER_MAX_POOL && layer->kind != ISO_LAYER_AVG_POOL &&
                      layer->kind != ISO_LAYER_GLOBAL_AVG_POOL))
        return 0;
    const iso_window *window = &layer->window;
    const int places[2] = {layer->output.height, layer->output.width};
    for (int axis = 0; axis < 2; axis++)
        if (window->padding[axis] != 0 || (places[axis] > 1 && window->size[axis] != window->stride[axis]))
            return 0;
    return places[0] * window->size[0] <= layer->input.height &&
           places[1] * window->size[1] <= layer->input.width;
}

static iso_status create(iso_cpu_op *op, const iso_program_options *options, iso_error *error) {
    (void)op;
    (void)options;
    (void)error;
    return ISO_OK;
}

typedef struct {
    int down, across;
    bool largest;
    ptrdiff_t row_step, column_step;
} window;

ISO_INLINE vec pool_window(const map_lanes *input, ptrdiff_t corner, window how) {
    vec result = vec_all(how.largest ? -INFINITY : 0);
#pragma GCC unroll 2
    for (int y = 0; y < how.down; y++) {
#pragma GCC unroll 2
        for (int x = 0; x < how.across; x++) {
            vec value = map_read(input, corner + y * how.row_step + x * how.column_step);
            /* All bits set is a NaN, and vec_at_least keeps one that is already there. */
            vec_mask is_nan = value != value; // NOLINT(misc-redundant-expression)
            result = how.largest ? (vec)((vec_mask)vec_at_least(result, value) | is_nan) : result + value;
        }
    }
    return how.largest ? result : result / vec_all((float)(how.down * how.across));
}

/* A maximum's gradient goes to the first pixel that has it. */
ISO_INLINE void unpool_window(map_lanes *input, ptrdiff_t corner, window how, vec pooled, vec gradient) {
    if (!how.largest)
        gradient /= vec_all((float)(how.down * how.across));
#pragma GCC unroll 2
    for (int y = 0; y < how.down; y++) {
#pragma GCC unroll 2
        for (int x = 0; x < how.across; x++) {
            ptrdiff_t at = corner + y * how.row_step + x * how.column_step;
            vec_mask wins = map_read(input, at) == pooled;
            map_write_gradient(input, at, how.largest ? vec_where(wins, gradient) : gradient);
            if (how.largest)
                gradient = vec_where(~wins, gradient);
        }
    }
}

/* Windows in one sweep over the channels: few enough that the sweep stays in the first-level cache. */
enum {
    SWEEP = 8
};

/* The sweeps hide the order of access from the processor's own prefetcher. */
ISO_INLINE void fetch_window(const iso_cpu_map *map, int channel, ptrdiff_t corner, window how,
                             bool backward) {
    if (channel % LINE_FLOATS != 0)
        return;
    for (int y = 0; y < how.down; y++)
        for (int x = 0; x < how.across; x++) {
            ptrdiff_t at = corner + y * how.row_step + x * how.column_step + channel;
            __builtin_prefetch(map->value + at);
            if (backward)
                __builtin_prefetch(map->gradient + at, 1);
        }
}

ISO_INLINE void pool_row(const iso_cpu_call *call, int64_t row, int down, int across, bool largest,
                         bool backward) {
    const iso_cpu_map *in = call->input, *out = call->output, *written = backward ? in : out;
    window how = {down, across, largest, (ptrdiff_t)in->shape.width * in->stride, in->stride};
    ptrdiff_t top =
        (row / out->shape.height * in->shape.height + row % out->shape.height * down) * how.row_step;
    float *sums = map_begin_part(written, row);
    int width = out->shape.width;
    /* The same place in the next row of windows. */
    ptrdiff_t ahead = row + 1 < map_row_count(out, call->work->samples) ? down * how.row_step : 0;
    for (int first = 0; first < width; first += SWEEP)
        for (int channel = 0; channel < in->stride; channel += LANES) {
            map_lanes input = map_open(in, channel, true), output = map_open(out, channel, true);
            for (int x = first; x < ISO_MIN(first + SWEEP, width); x++) {
                ptrdiff_t corner = top + x * across * how.column_step,
                          at = (row * width + x) * how.column_step;
                fetch_window(in, channel, corner + ahead, how, backward);
                if (backward)
                    unpool_window(&input, corner, how, vec_load(output.value + at),
                                  map_read_gradient(&output, at));
                else
                    map_write(&output, at, pool_window(&input, corner, how));
            }
            map_close(written, channel, backward ? &input : &output, sums);
        }
}

ISO_INLINE void pool_any_row(const iso_cpu_call *call, int64_t row, bool backward) {
    const int *size = call->op->layer->window.size;
    if (call->op->layer->kind != ISO_LAYER_MAX_POOL)
        pool_row(call, row, size[0], size[1], false, backward);
    else if (size[0] == 2 && size[1] == 2)
        pool_row(call, row, 2, 2, true, backward);
    else
        pool_row(call, row, size[0], size[1], true, backward);
}

static void forward_row(void *context, int64_t row, int thread) {
    (void)thread;
    pool_any_row(context, row, false);
}

/* Pixels to the right of the last window, or below it, get no gradient. */
static void clear_margin(const iso_cpu_call *call, int64_t row) {
    const iso_cpu_map *in = call->input;
    iso_shape pooled = call->output->shape;
    const int *size = call->op->layer->window.size;
    int top = (int)(row % pooled.height) * size[0], covered = top + size[0];
    int bottom = row % pooled.height == pooled.height - 1 ? in->shape.height : covered;
    for (int y = top; y < bottom; y++) {
        int left = y < covered ? pooled.width * size[1] : 0;
        int64_t pixel = (row / pooled.height * in->shape.height + y) * in->shape.width + left;
        memset(in->gradient + pixel * in->stride, 0,
               (size_t)(in->shape.width - left) * in->stride * sizeof(float));
    }
}

static void backward_row(void *context, int64_t row, int thread) {
    (void)thread;
    pool_any_row(context, row, true);
    clear_margin(context, row);
}

static int64_t run_rows(iso_cpu_call *call, iso_task task) {
    int64_t rows = map_row_count(call->output, call->work->samples);
    iso_team_run(call->team, rows, task, call);
    return rows;
}

static int64_t forward(iso_cpu_call *call) {
    return run_rows(call, forward_row);
}

static int64_t backward(iso_cpu_call *call) {
    return call->input->needs_gradient ? run_rows(call, backward_row) : 0;
}

const iso_cpu_op_type iso_cpu_pool = {"pool", accepts, create, NULL, NULL, forward, backward};
