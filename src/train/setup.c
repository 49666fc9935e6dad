/* From a recipe to a trainer that is ready for its first step. */
#include "train/trainer.h"

#include "core/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static iso_status open_data(iso_trainer *trainer, iso_error *error) {
    iso_recipe *recipe = trainer->recipe;
    iso_data_options options = {.folder = recipe->folder,
                                .checking = trainer->checking,
                                .local_processes = iso_group_local_size(trainer->workers->group)};
    iso_status status = iso_data_open(recipe->data, &options, &trainer->data, error);
    if (status)
        return status;
    trainer->info = iso_data_get_info(trainer->data);
    return iso_recipe_complete(recipe, trainer->info, trainer->workers->total_threads, error);
}

static iso_status plan_steps(iso_trainer *trainer, iso_error *error) {
    const iso_recipe *recipe = trainer->recipe;
    const iso_train_settings *train = &recipe->train;
    trainer->plan = (iso_plan){.samples = trainer->info->samples[ISO_SPLIT_TRAIN],
                               .batch = train->batch,
                               .micro_batch = (int)ISO_MIN(train->micro_batch, train->batch),
                               .drop_last = train->drop_last,
                               .shuffle = trainer->info->shuffle,
                               .shards = trainer->info->shards,
                               .seed = (uint64_t)recipe->seed};
    trainer->steps_per_epoch = iso_plan_steps_per_epoch(&trainer->plan);
    if (trainer->steps_per_epoch == 0)
        return iso_node_fail(iso_node_get(recipe->train_node, "drop_last"), error,
                             "train.drop_last leaves nothing of %" PRId64 " samples with a batch of %" PRId64
                             "; lower train.batch",
                             trainer->plan.samples, train->batch);
    if (__builtin_mul_overflow(trainer->steps_per_epoch, train->epochs, &trainer->end_step))
        return iso_node_fail(iso_node_get(recipe->train_node, "epochs"), error, "train.epochs is too large");
    if (train->max_steps != ISO_NO_MAX_STEPS)
        trainer->end_step = ISO_MIN(trainer->end_step, train->max_steps);
    trainer->base_rate = iso_optimizer_base_rate(&recipe->optimizer, train->batch);
    trainer->teams = iso_workers_most_teams(trainer->workers, iso_plan_max_micro_batches(&trainer->plan));
    return ISO_OK;
}

static iso_status check_trainable(const iso_trainer *trainer, iso_error *error) {
    const iso_graph *graph = trainer->network.graph;
    if (graph->parameter_count == 0)
        return iso_node_fail(trainer->recipe->layers, error,
                             "the model has no weights to train; add a conv or dense");
    for (const iso_layer *layer = graph->layers; layer < graph->layers + graph->layer_count; layer++)
        if (layer->kind == ISO_LAYER_BATCH_NORM && trainer->plan.micro_batch == 1 &&
            layer->input.height == 1 && layer->input.width == 1)
            return iso_node_fail(
                iso_node_get(trainer->recipe->train_node, "micro_batch"), error,
                "layer %d (batch_norm) would see one value a channel, and so erase its input; "
                "raise train.micro_batch and train.batch above 1",
                layer->index);
    return ISO_OK;
}

static iso_plan scorer_plan(const iso_trainer *trainer, iso_split split) {
    return iso_scorer_plan(trainer->info->samples[split], trainer->plan.micro_batch, trainer->plan.seed);
}

iso_status iso_trainer_create_scorer(const iso_trainer *trainer, iso_split split, iso_scorer **scorer,
                                     iso_error *error) {
    iso_scorer_options options = {.workers = trainer->workers,
                                  .data = trainer->data,
                                  .split = split,
                                  .plan = scorer_plan(trainer, split),
                                  .program = trainer->program,
                                  .teams = trainer->teams};
    return iso_scorer_create(&options, scorer, error);
}

/* One program serves training, validation and test. */
static iso_status compile(iso_trainer *trainer, iso_error *error) {
    int max_samples = iso_plan_max_samples(&trainer->plan);
    for (int split = ISO_SPLIT_VALIDATION; split < ISO_SPLITS; split++) {
        iso_plan plan = scorer_plan(trainer, split);
        if (plan.samples > 0)
            max_samples = ISO_MAX(max_samples, iso_plan_max_samples(&plan));
    }
    iso_program_options options = {.device = trainer->workers->device,
                                   .pool = trainer->workers->pool,
                                   .graph = trainer->network.graph,
                                   .loss = trainer->network.loss,
                                   .max_samples = max_samples,
                                   .workers = trainer->teams,
                                   .training = true,
                                   .seed = trainer->plan.seed};
    return iso_program_compile(&options, &trainer->program, error);
}

static iso_status initialize_weights(iso_trainer *trainer, iso_error *error) {
    iso_device *device = trainer->workers->device;
    iso_train_state *state = &trainer->state;
    size_t count = (size_t)trainer->network.graph->weight_count;
    bool keep_best = trainer->recipe->train.keep == ISO_KEEP_BEST;
    trainer->host_weights = iso_allocate(count, sizeof(float));
    state->weights = device->allocate(device, count);
    state->best_weights = keep_best ? iso_allocate(count, sizeof(float)) : NULL;
    if (!trainer->host_weights || !state->weights || (keep_best && !state->best_weights))
        return iso_fail_memory(error);
    iso_graph_initialize(trainer->network.graph, trainer->recipe->train.init, trainer->plan.seed,
                         trainer->host_weights);
    device->upload(device, state->weights, trainer->host_weights, count);
    return iso_program_load_weights(trainer->program, state->weights, error);
}

static iso_status create_optimizer(iso_trainer *trainer, iso_error *error) {
    const iso_graph *graph = trainer->network.graph;
    const iso_workers *workers = trainer->workers;
    iso_sum_options summing = {.group = workers->group,
                               .device = workers->device,
                               .pool = workers->pool,
                               .count = graph->weight_count,
                               .record_width = sizeof(iso_leaf_record) / sizeof(double),
                               .max_leaves = iso_plan_max_micro_batches(&trainer->plan),
                               .workers = trainer->teams};
    iso_status status = iso_sum_create(&summing, &trainer->sum, error);
    if (status)
        return status;
    iso_stretch *statistics = iso_allocate((size_t)graph->tensor_count, sizeof *statistics);
    if (!statistics)
        return iso_fail_memory(error);
    iso_optimizer_options options = {.settings = trainer->recipe->optimizer,
                                     .sum = trainer->sum,
                                     .parameter_count = graph->parameter_count,
                                     .statistics = statistics};
    for (const iso_tensor *tensor = graph->tensors; tensor < graph->tensors + graph->tensor_count; tensor++)
        if (tensor->role == ISO_TENSOR_RUNNING_MEAN || tensor->role == ISO_TENSOR_RUNNING_VARIANCE)
            statistics[options.statistics_count++] = (iso_stretch){
                tensor->offset, tensor->count, graph->layers[tensor->layer].batch_norm.momentum};
    status = iso_optimizer_create(&options, &trainer->optimizer, error);
    free(statistics);
    return status;
}

static iso_status create_loaders(iso_trainer *trainer, iso_error *error) {
    const iso_workers *workers = trainer->workers;
    iso_step_loader_options options = {.data = trainer->data,
                                       .split = ISO_SPLIT_TRAIN,
                                       .plan = trainer->plan,
                                       .training = true,
                                       .rank = workers->rank,
                                       .ranks = workers->ranks,
                                       .workers = trainer->teams,
                                       .threads = workers->loader_threads};
    if (trainer->bench == ISO_BENCH_DATA) {
        options.workers = 1;
        options.threads += workers->threads - 1;
    } else if (trainer->bench == ISO_BENCH_COMPUTE) {
        options.threads = 0;
        options.replay = true;
    }
    iso_status status = iso_step_loader_create(&options, &trainer->loader, error);
    if (!status && trainer->program && trainer->info->samples[ISO_SPLIT_VALIDATION] > 0)
        status = iso_trainer_create_scorer(trainer, ISO_SPLIT_VALIDATION, &trainer->validator, error);
    return status;
}

iso_status iso_trainer_build(iso_trainer *trainer, iso_error *error) {
    iso_recipe *recipe = trainer->recipe;
    iso_status status = open_data(trainer, error);
    if (!status && trainer->bench == ISO_BENCH_DATA) {
        status = plan_steps(trainer, error);
        return status ? status : create_loaders(trainer, error);
    }
    if (!status)
        status = iso_network_build(recipe->layers, recipe->loss, trainer->info, &trainer->network, error);
    if (!status)
        status = plan_steps(trainer, error);
    if (!status)
        status = check_trainable(trainer, error);
    if (trainer->checking)
        return status;
    if (!status)
        status = compile(trainer, error);
    if (!status)
        status = initialize_weights(trainer, error);
    if (!status)
        status = create_optimizer(trainer, error);
    if (!status)
        status = create_loaders(trainer, error);
    if (status)
        return status;
    trainer->team_times = iso_allocate((size_t)trainer->teams, sizeof *trainer->team_times);
    return trainer->team_times ? ISO_OK : iso_fail_memory(error);
}

static iso_status open_run_folder(iso_trainer *trainer, const char *path, bool fresh, iso_error *error) {
    iso_status status = iso_run_folder_claim(path, fresh, &trainer->folder, error);
    if (!status)
        status = iso_metrics_open(trainer->folder->paths[ISO_RUN_METRICS], &trainer->metrics, error);
    return status ? status : iso_trainer_write_inputs(trainer, error);
}

static void announce(const iso_trainer *trainer, const char *run_folder, const iso_error *mismatch) {
    const iso_observer *observer = &trainer->observer;
    const iso_workers *workers = trainer->workers;
    iso_run_outline outline = {.workers = workers,
                               .data = trainer->info,
                               .numerics = iso_program_numerics(trainer->program),
                               .run_folder = run_folder,
                               .moved_to = trainer->folder->moved_to,
                               .parameters = trainer->network.graph->parameter_count,
                               .batch = trainer->plan.batch,
                               .micro_batch = trainer->plan.micro_batch,
                               .micro_batches = iso_plan_max_micro_batches(&trainer->plan),
                               .steps = trainer->end_step,
                               .epochs = iso_divide_up(trainer->end_step, trainer->steps_per_epoch),
                               .learning_rate = trainer->base_rate};
    observer->started(observer->context, &outline);
    if (mismatch->status)
        observer->warned(observer->context, mismatch->message);
    if (outline.micro_batches >= workers->ranks)
        return;
    char message[256];
    snprintf(message, sizeof message,
             "%" PRId64 " of the %d processes will be idle, since a step has only %" PRId64
             " micro-batch%s; raise train.batch, lower train.micro_batch, or use --threads in place of "
             "processes",
             workers->ranks - outline.micro_batches, workers->ranks, outline.micro_batches,
             outline.micro_batches == 1 ? "" : "es");
    observer->warned(observer->context, message);
}

/* The run folder comes last, so that a bad recipe neither makes one nor moves an earlier run. */
iso_status iso_trainer_setup(iso_trainer *trainer, const char *run_folder, bool fresh, iso_error *error) {
    iso_group *group = trainer->workers->group;
    bool leads = trainer->workers->rank == 0;
    iso_error mismatch = {0};
    trainer->latest_step = -1;
    iso_status status = iso_group_agree(group, iso_trainer_build(trainer, error), error);
    if (!status)
        status = iso_trainer_compare_processes(trainer, &mismatch, error);
    if (status)
        return status;
    status =
        iso_group_agree(group, leads ? open_run_folder(trainer, run_folder, fresh, error) : ISO_OK, error);
    if (!status && trainer->folder)
        announce(trainer, run_folder, &mismatch);
    return status;
}

void iso_trainer_release(iso_trainer *trainer) {
    iso_device *device = trainer->workers->device;
    iso_metrics_close(trainer->metrics);
    iso_run_folder_close(trainer->folder);
    iso_scorer_destroy(trainer->validator);
    iso_step_loader_destroy(trainer->loader);
    iso_optimizer_destroy(trainer->optimizer);
    iso_sum_destroy(trainer->sum);
    iso_program_destroy(trainer->program);
    if (trainer->state.weights)
        device->release(device, trainer->state.weights);
    free(trainer->state.best_weights);
    free(trainer->host_weights);
    free(trainer->team_times);
    iso_network_release(&trainer->network);
    iso_data_destroy(trainer->data);
}
