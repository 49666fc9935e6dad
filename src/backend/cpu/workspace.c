/* Lays one worker's maps out in a single allocation. */
#include "backend/cpu/plan.h"
#include "core/memory.h"

#include <stdlib.h>
#include <string.h>

/* With no memory yet, an arena only counts. */
typedef struct {
    float *memory;
    size_t used;
    bool overflowed;
} arena;

/* The gap keeps maps that an op walks together off each other's cache sets. */
enum {
    LINE_FLOATS = 16,
    GAP_FLOATS = 21 * LINE_FLOATS
};

static float *take(arena *self, size_t count, size_t times) {
    float *start = self->memory ? self->memory + self->used : NULL;
    size_t total = 0;
    if (__builtin_mul_overflow(count, times, &total) || total > SIZE_MAX / 16 || self->used > SIZE_MAX / 16)
        self->overflowed = true;
    else
        self->used += (size_t)iso_round_up((int64_t)total, LINE_FLOATS) + (total > 1024 ? GAP_FLOATS : 0);
    return start;
}

static size_t sample_floats(const iso_cpu_map *map) {
    return (size_t)map->shape.height * (size_t)map->shape.width * (size_t)map->stride;
}

/* Training keeps every value for the backward pass. Gradients, and values in evaluation, live for one
 * op only, and alternate between two buffers. */
static void lay_out(iso_cpu_workspace *workspace, const iso_cpu_plan *plan,
                    const iso_program_options *options, arena *from) {
    size_t samples = (size_t)options->max_samples, largest[2] = {0, 0}, sums = 0, scratch = 0, widest = 0;
    for (int i = 0; i <= plan->count; i++)
        scratch = ISO_MAX(scratch, plan->ops[i].scratch_count);
    for (int i = 1; i <= plan->count; i++) {
        const iso_cpu_map *map = &plan->maps[i];
        largest[i % 2] = ISO_MAX(largest[i % 2], sample_floats(map));
        sums = ISO_MAX(sums, (size_t)iso_cpu_max_parts(map, 1) * 2 * (size_t)map->stride);
        widest = ISO_MAX(widest, (size_t)map->stride);
    }
    workspace->scratch = take(from, scratch, 1);
    float *shared_sums = take(from, sums, samples);
    double *totals = (void *)take(from, 2 * widest, sizeof(double) / sizeof(float));
    float *alternating[2];
    for (int i = 0; i < 2; i++)
        alternating[i] = take(from, largest[i], samples);
    for (int i = 1; i <= plan->count; i++) {
        iso_cpu_map *map = &workspace->maps[i];
        float **constants[] = {&map->scale, &map->shift, &map->center, &map->pull, &map->offset};
        for (size_t k = 0; k < ISO_COUNT(constants); k++)
            *constants[k] = take(from, (size_t)map->stride, 1);
        map->value = options->training ? take(from, sample_floats(map), samples) : alternating[i % 2];
        map->gradient = options->training ? alternating[i % 2] : NULL;
        map->sums = shared_sums;
        map->totals = totals;
    }
}

iso_status iso_cpu_workspace_create(iso_cpu_workspace *workspace, const iso_cpu_plan *plan,
                                    const iso_program_options *options, iso_error *error) {
    size_t bytes = ((size_t)plan->count + 1) * sizeof *plan->maps;
    workspace->maps = malloc(bytes);
    if (!workspace->maps)
        return iso_fail_memory(error);
    memcpy(workspace->maps, plan->maps, bytes);
    arena need = {0};
    lay_out(workspace, plan, options, &need);
    workspace->memory = need.overflowed ? NULL : iso_allocate(need.used, sizeof(float));
    if (!workspace->memory)
        return iso_fail(error, ISO_ERROR_MEMORY,
                        "out of memory: a micro-batch of %d needs %s%.0f MB for each of %d workers; lower "
                        "train.micro_batch or the number of threads",
                        options->max_samples, need.overflowed ? "far more than " : "",
                        (double)need.used * sizeof(float) / 1e6, options->workers);
    lay_out(workspace, plan, options, &(arena){.memory = workspace->memory});
    return ISO_OK;
}

void iso_cpu_workspace_release(iso_cpu_workspace *workspace) {
    free(workspace->maps);
    free(workspace->memory);
}
