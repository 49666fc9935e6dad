/* The trainer's parts, shared by setup.c, loop.c and finish.c. */
#ifndef ISO_TRAIN_TRAINER_H
#define ISO_TRAIN_TRAINER_H

#include "optim/optimizer.h"
#include "train/bench.h"
#include "train/network.h"
#include "train/run_folder.h"
#include "train/scorer.h"
#include "train/train.h"

/* With the optimizer's slots, all that a run needs in order to go on. It is the same on every process. */
typedef struct {
    int64_t step;   /* steps done */
    float *weights; /* device memory */
    int64_t skipped;
    int64_t best_step; /* 0 before the first scheduled validation */
    iso_result best;
    float *best_weights; /* host memory; NULL unless `keep: best` */
    int stale_validations;
} iso_train_state;

/* Thread-seconds that one team has spent. Each has a cache line to itself. */
typedef struct {
    _Alignas(64) double data;
    double compute;
    double preempted; /* the part of `compute` in which the leader was off its core */
} iso_team_time;

/* What each micro-batch adds to the step's sum, beside its gradient. */
typedef struct {
    double loss, weight, skipped;
} iso_leaf_record;

typedef struct {
    const iso_workers *workers;
    iso_recipe *recipe;
    iso_observer observer;
    bool checking;        /* for iso_check: the build ends with the plan and the graph */
    iso_bench_part bench; /* both halves, unless iso_bench times one */

    iso_data *data;
    const iso_data_info *info;
    iso_network network;
    iso_plan plan;
    int64_t steps_per_epoch, end_step;
    double base_rate;
    int teams; /* the most that ever work at once */
    iso_program *program;
    iso_step_loader *loader;
    iso_sum *sum;
    iso_optimizer *optimizer;
    iso_scorer *validator;  /* NULL without a validation split */
    float *host_weights;    /* a place for weights on their way to or from the device */
    iso_run_folder *folder; /* on rank 0 only, like `metrics` */
    iso_metrics *metrics;

    iso_train_state state;
    iso_result latest; /* the validation after `latest_step` steps; -1 before the first */
    int64_t latest_step;
    /* A failure of this process alone, which the others learn of in the next exchange. */
    iso_error untold;

    iso_team_time *team_times;
    double step_seconds;       /* wall time in training steps */
    double update_seconds;     /* the part spent after the teams have finished */
    double waiting_seconds;    /* the part of that spent waiting for other processes */
    double background_seconds; /* the loader's own threads' processor time during steps */
} iso_trainer;

/* These three are collective, and give every process the same status. */
iso_status iso_trainer_setup(iso_trainer *trainer, const char *run_folder, bool fresh, iso_error *error);
iso_status iso_trainer_loop(iso_trainer *trainer, iso_error *error);
iso_status iso_trainer_finish(iso_trainer *trainer, iso_summary *summary, iso_error *error);

void iso_trainer_release(iso_trainer *trainer);

/* Collective: one step of the loop. */
iso_status iso_trainer_step(iso_trainer *trainer, const iso_step *step, iso_error *error);

/* Not collective. The part of the set-up that a process does alone, which writes nothing. */
iso_status iso_trainer_build(iso_trainer *trainer, iso_error *error);

/* Not collective. */
iso_status iso_trainer_create_scorer(const iso_trainer *trainer, iso_split split, iso_scorer **scorer,
                                     iso_error *error);

/* Collective. Fails if the processes' recipes or file lists differ. Where they would round differently,
 * `warning` gets a message. */
iso_status iso_trainer_compare_processes(const iso_trainer *trainer, iso_error *warning, iso_error *error);

/* On rank 0: recipe.yaml and splits.csv. */
iso_status iso_trainer_write_inputs(const iso_trainer *trainer, iso_error *error);

static inline bool iso_trainer_out_of_patience(const iso_trainer *trainer) {
    int patience = trainer->recipe->train.patience;
    return patience > 0 && trainer->state.stale_validations >= patience;
}

/* Writes splits.csv. */
iso_status iso_write_splits(const iso_data *data, const char *path, iso_error *error);

#endif
