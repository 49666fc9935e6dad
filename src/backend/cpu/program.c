/* Runs a plan: forward, the loss, and backward. */
#include "backend/backend.h"
#include "backend/cpu/norm.h"
#include "backend/cpu/onednn.h"
#include "backend/cpu/plan.h"
#include "core/clock.h"
#include "core/memory.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    iso_program base;
    iso_program_options options;
    iso_cpu_plan plan;
    iso_cpu_workspace *workspaces;
    double *seconds; /* [worker][op][forward, backward] */
    float *thread_scratch;
    size_t thread_scratch_count;
    const float *weights;
    atomic_int failed;
} cpu_program;

static iso_status compile(const iso_program_options *options, iso_program **program, iso_error *error) {
    cpu_program *self = calloc(1, sizeof *self);
    if (!self)
        return iso_fail_memory(error);
    *program = &self->base;
    self->base.backend = &iso_backend_cpu;
    self->options = *options;
    iso_status status = iso_cpu_plan_build(&self->plan, options, error);
    if (status != ISO_OK)
        return status;
    bool uses_library = false;
    for (int i = 0; i <= self->plan.count; i++) {
        const iso_cpu_op *op = &self->plan.ops[i];
        size_t count = (size_t)iso_round_up((int64_t)op->thread_scratch_count, 64);
        self->thread_scratch_count = ISO_MAX(self->thread_scratch_count, count);
        uses_library |= op->type == self->plan.kernels->library;
    }
    char library[64] = "";
    if (uses_library)
        iso_onednn_describe(library, sizeof library);
    snprintf(self->base.numerics, sizeof self->base.numerics, "cpu %s%s%s", self->plan.kernels->name,
             uses_library ? ", " : "", library);

    size_t workers = (size_t)options->workers, threads = (size_t)iso_pool_threads(options->pool);
    self->thread_scratch = iso_allocate(self->thread_scratch_count, threads * sizeof(float));
    self->workspaces = calloc(workers, sizeof *self->workspaces);
    self->seconds = calloc(workers * 2 * ((size_t)self->plan.count + 1), sizeof *self->seconds);
    if (!self->thread_scratch || !self->workspaces || !self->seconds)
        return iso_fail_memory(error);
    for (size_t i = 0; i < workers && status == ISO_OK; i++)
        status = iso_cpu_workspace_create(&self->workspaces[i], &self->plan, &self->options, error);
    return status;
}

static void destroy(iso_program *program) {
    cpu_program *self = (cpu_program *)program;
    for (int i = 0; self->workspaces && i < self->options.workers; i++)
        iso_cpu_workspace_release(&self->workspaces[i]);
    iso_cpu_plan_release(&self->plan);
    free(self->workspaces);
    free(self->seconds);
    free(self->thread_scratch);
    free(self);
}

static iso_status check(const cpu_program *self, iso_error *error) {
    if (atomic_load(&self->failed))
        return iso_fail(error, ISO_ERROR_MEMORY,
                        "oneDNN failed to run a convolution; memory may have run out");
    return ISO_OK;
}

/* The tasks of all ops, numbered on from one op to the next. */
static void pack(void *context, int64_t task, int thread) {
    cpu_program *self = context;
    const iso_cpu_op *op = self->plan.ops;
    for (; task >= op->pack_tasks; op++)
        task -= op->pack_tasks;
    if (!op->type->pack(op, self->weights, task, thread))
        atomic_store(&self->failed, 1);
}

static iso_status load_weights(iso_program *program, const float *weights, iso_error *error) {
    cpu_program *self = (cpu_program *)program;
    int64_t tasks = 0;
    for (int i = 0; i < self->plan.count; i++)
        tasks += self->plan.ops[i].pack_tasks;
    self->weights = weights;
    iso_pool_run(self->options.pool, tasks, pack, self);
    return check(self, error);
}

static void charge(double *account, double *since) {
    double now = iso_clock_seconds();
    *account += now - *since;
    *since = now;
}

static void point_at(iso_cpu_call *call, const iso_cpu_op *op, const iso_cpu_map *input) {
    call->op = op;
    call->input = input;
    call->output = input + 1;
}

static iso_status run(iso_program *program, int worker, iso_team *team, const iso_work *work,
                      iso_score *score, iso_error *error) {
    cpu_program *self = (cpu_program *)program;
    assert(self->weights && worker < self->options.workers && (self->options.training || !work->gradient));
    assert(work->samples >= 1 && work->samples <= self->options.max_samples);
    const iso_cpu_plan *plan = &self->plan;
    const iso_cpu_map *maps = self->workspaces[worker].maps;
    double *seconds = self->seconds + 2 * worker * (plan->count + 1), since = iso_clock_seconds();
    iso_cpu_call call = {.work = work,
                         .options = &self->options,
                         .weights = self->weights,
                         .team = team,
                         .scratch = self->workspaces[worker].scratch,
                         .thread_scratch = self->thread_scratch,
                         .thread_scratch_count = self->thread_scratch_count,
                         .failed = &self->failed};
    for (int i = 0; i < plan->count; i++) {
        point_at(&call, &plan->ops[i], &maps[i]);
        iso_cpu_norm_prepare(call.output, self->weights);
        int64_t parts = call.op->type->forward(&call);
        assert(parts <= iso_cpu_max_parts(call.output, work->samples));
        if (work->gradient)
            iso_cpu_norm_forward(plan->kernels, &call, parts);
        charge(&seconds[2 * i], &since);
    }
    *score = (iso_score){0};
    point_at(&call, &plan->ops[plan->count], &maps[plan->count]);
    int64_t parts = plan->kernels->loss(&call, score);
    charge(&seconds[2 * plan->count], &since);
    for (int i = plan->count - 1; work->gradient && call.input->needs_gradient; i--) {
        assert(parts <= iso_cpu_max_parts(call.input, work->samples));
        iso_cpu_norm_backward(&call, parts);
        point_at(&call, &plan->ops[i], &maps[i]);
        parts = call.op->type->backward(&call);
        charge(&seconds[2 * i + 1], &since);
        if (work->gradient_ready && call.op->layer && call.op->layer->weight != ISO_NO_WEIGHTS) {
            work->gradient_ready(work->context, call.op->layer->weight);
            since = iso_clock_seconds();
        }
    }
    return check(self, error);
}

static bool profile(const iso_program *program, int index, iso_kernel_time *time) {
    const cpu_program *self = (const cpu_program *)program;
    if (index > self->plan.count)
        return false;
    const iso_cpu_op *op = &self->plan.ops[index];
    *time = (iso_kernel_time){.kernel = op->type ? op->type->name : "loss", .layer = op->layer};
    for (int worker = 0; worker < self->options.workers; worker++) {
        const double *seconds = self->seconds + 2 * (worker * (self->plan.count + 1) + index);
        time->forward_seconds += seconds[0];
        time->backward_seconds += seconds[1];
    }
    return true;
}

const iso_backend iso_backend_cpu = {compile, destroy, load_weights, run, profile};
