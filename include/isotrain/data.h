/* Datasets, views of them, and a loader, for a program that has its own model.
 *
 * No call is collective: the same calls on the same files give the same bits in every process.
 * Set an option struct's `size` to its sizeof; a field that is left 0 has its default.
 * `error` may be NULL. A call that fails writes nothing else. */
#ifndef ISOTRAIN_DATA_H
#define ISOTRAIN_DATA_H

#include <isotrain/buffer.h>
#include <isotrain/error.h>
#include <isotrain/random.h>

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Channels last. A row of numbers is 1 x 1 x features, and a clip has the channels of all its frames. */
typedef struct {
    int height, width, channels;
} iso_sample_shape;

/* ---- Datasets ---- */

/* Samples addressed by index. Each has an input, and may have a label and a target.
 * A dataset never changes, and any thread may use it. The caller releases each one that a call gives, at any
 * time: views and loaders hold their own references. */
typedef struct iso_dataset iso_dataset;

ISO_API iso_dataset *iso_dataset_retain(iso_dataset *dataset);
ISO_API void iso_dataset_release(iso_dataset *dataset); /* takes NULL */

ISO_API int64_t iso_dataset_count(const iso_dataset *dataset);
ISO_API int iso_dataset_classes(const iso_dataset *dataset); /* 0 without labels */

/* Borrowed from the dataset; NULL when there is no such class. */
ISO_API const char *iso_dataset_class_name(const iso_dataset *dataset, int32_t label);

/* -1 without labels, or when there is no such sample. */
ISO_API int32_t iso_dataset_label(const iso_dataset *dataset, int64_t index);

/* Writes a name such as "roses/1.jpg", cut to `size` bytes; "" when there is no such sample. */
ISO_API void iso_dataset_name(const iso_dataset *dataset, int64_t index, char *name, size_t size);

typedef struct {
    size_t size;
    bool unlabelled; /* the files need not be in classes */
    int channels;    /* that image files are converted to: 3, 1 */
} iso_path_options;

/* Opens images or an array, as a recipe's data.train would. Pixels are in [0, 1]. `options` may be NULL. */
ISO_API iso_status iso_dataset_open(const char *path, const iso_path_options *options, iso_dataset **dataset,
                                    iso_error *error);

typedef struct {
    size_t size;
    int64_t local_processes; /* on this machine, which share the budget of data.cache: 1 */
} iso_recipe_data_options;

/* Opens the `data` section of a recipe, with its transforms, targets, cache and on_error, and reads no other
 * key. Pass NULL for a split that is not wanted; one that the recipe lacks becomes NULL. `options` may be
 * NULL. */
ISO_API iso_status iso_dataset_open_recipe(const char *path, const iso_recipe_data_options *options,
                                           iso_dataset **train, iso_dataset **validation, iso_dataset **test,
                                           iso_error *error);

/* Whether it is a recipe's training split, not a view of one, and data.shuffle is not `off`. A loader that
 * shuffles such a split follows `shuffle: shards`. */
ISO_API bool iso_dataset_recipe_shuffles(const iso_dataset *dataset);

/* ---- A program's own sources and transforms ---- */

/* Valid during the call. The library makes it, and may add fields at the end. */
typedef struct {
    int64_t index;  /* in the source that the sample comes from */
    uint32_t epoch; /* 0 outside training */
    bool training;
    const iso_random *random; /* this callback's own numbers for the seed, the epoch and the sample */
    const float *input;       /* NULL for a source */
    iso_sample_shape input_shape;
    float *output; /* to be filled; it never overlaps `input` */
    iso_sample_shape output_shape;
} iso_sample_call;

/* Runs on several threads at once, ahead of need, and maybe more than once for a sample. So its result must
 * depend on the call alone. To fail, it returns another status than ISO_OK and writes error->message. */
typedef iso_status (*iso_sample_function)(void *context, const iso_sample_call *call, iso_error *error);

typedef struct {
    size_t size;
    int64_t count;
    iso_sample_shape shape;
    int classes;                    /* 0: no labels */
    const int32_t *labels;          /* `count` values below `classes`; copied */
    const char *const *class_names; /* copied; by default "0", "1" and so on */
    iso_sample_function read;
    void *context;
    void (*destroy)(void *context); /* optional; called when the dataset ends, unless making it fails */
} iso_generate_options;

/* A source whose inputs a function makes. */
ISO_API iso_status iso_dataset_generate(const iso_generate_options *options, iso_dataset **dataset,
                                        iso_error *error);

typedef struct {
    size_t size;
    iso_sample_shape shape; /* of the output: the input's */
    bool targets_too;       /* call `apply` for the target too, with the same random numbers */
    iso_sample_function apply;
    void *context;
    void (*destroy)(void *context); /* as for a source */
} iso_map_options;

/* A view whose inputs pass through a function. */
ISO_API iso_status iso_dataset_map(iso_dataset *dataset, const iso_map_options *options, iso_dataset **view,
                                   iso_error *error);

/* ---- Views, which compose in any order ---- */

/* Applies a recipe's list of transforms, such as "[resize: [64, 64], random_flip]". An image target moves
 * with its input. */
ISO_API iso_status iso_dataset_transform(iso_dataset *dataset, const char *yaml, iso_dataset **view,
                                         iso_error *error);

/* The indexes are copied, and may repeat. */
ISO_API iso_status iso_dataset_subset(iso_dataset *dataset, const int64_t *indexes, int64_t count,
                                      iso_dataset **view, iso_error *error);

/* Draws `fraction` of each class, leaving at least one of each in `*rest`. Both keep the order. */
ISO_API iso_status iso_dataset_split(iso_dataset *dataset, double fraction, uint64_t seed,
                                     iso_dataset **taken, iso_dataset **rest, iso_error *error);

/* Classes are joined by name. */
ISO_API iso_status iso_dataset_concatenate(iso_dataset *const *parts, size_t count, iso_dataset **view,
                                           iso_error *error);

/* Gives sample i of `inputs` the input of sample i of `targets` as its target. */
ISO_API iso_status iso_dataset_combine(iso_dataset *inputs, iso_dataset *targets, iso_dataset **view,
                                       iso_error *error);

/* One fixed order. For a new one in each epoch, see iso_loader_options. */
ISO_API iso_status iso_dataset_shuffle(iso_dataset *dataset, uint64_t seed, iso_dataset **view,
                                       iso_error *error);

/* One of `parts` consecutive pieces, whose counts differ by at most one. */
ISO_API iso_status iso_dataset_partition(iso_dataset *dataset, int64_t parts, int64_t part,
                                         iso_dataset **view, iso_error *error);

/* ---- Batches ---- */

/* A piece of a step's batch. The library makes it, and may add fields at the end. Its memory is the
 * caller's to read and to change until the release, even after its loader and dataset have gone. */
typedef struct {
    int64_t samples;
    iso_buffer input;  /* float32 [samples, height, width, channels]; clips have `frames` before `channels` */
    iso_buffer target; /* float32 [samples, height, width, channels], if the dataset has targets */
    iso_buffer labels; /* int32 [samples], if it has labels */
    iso_buffer indexes; /* int64 [samples], into the dataset */
    int64_t skipped;    /* broken files that a recipe's `on_error: skip` replaced or left out */
    int64_t step;       /* from 0, through all epochs */
    int64_t step_samples, micro_batches; /* of the step, over all ranks */
    int64_t micro_batch;                 /* which of them this is; -1 when this rank has none */
    uint32_t epoch;
    bool ends_step, ends_epoch; /* for this rank */
} iso_batch;

/* From any thread; takes NULL. */
ISO_API void iso_batch_release(const iso_batch *batch);

typedef struct {
    size_t size;
    bool training; /* false: no augmentation, and the same noise in every epoch */
    uint32_t epoch;
    uint64_t seed;
} iso_read_options;

/* One sample as a loader would give it, in a batch of its own. `options` may be NULL. */
ISO_API iso_status iso_dataset_read(iso_dataset *dataset, int64_t index, const iso_read_options *options,
                                    const iso_batch **batch, iso_error *error);

typedef struct iso_loader iso_loader;

typedef struct {
    size_t size;
    int64_t batch;   /* samples in a step, over all ranks; required */
    int micro_batch; /* samples in a piece: batch / ranks, rounded up */
    int rank, ranks; /* 0 of 1 */
    int threads;     /* in the background; with 0, iso_loader_next does the loading */
    int held;        /* batches that the caller may hold at once: 2 */
    uint32_t epochs; /* 1 */
    bool training;   /* as in iso_read_options */
    bool shuffle;    /* a new order in each epoch */
    bool drop_last;  /* leave out an epoch's short last batch */
    uint64_t seed;
    int64_t first_step;
} iso_loader_options;

/* Reads the first sample, whose shapes all must have, and starts loading. */
ISO_API iso_status iso_loader_create(iso_dataset *dataset, const iso_loader_options *options,
                                     iso_loader **loader, iso_error *error);

/* Takes NULL. Its threads and buffers go with the last batch that is still held. */
ISO_API void iso_loader_destroy(iso_loader *loader);

ISO_API int64_t iso_loader_steps_per_epoch(const iso_loader *loader);

/* Gives this rank's next piece, or NULL after the last epoch. Each rank gets at least one in each step, if
 * only an empty one. After a failure, the next call tries the same piece. One thread calls it at a time. */
ISO_API iso_status iso_loader_next(iso_loader *loader, const iso_batch **batch, iso_error *error);

#ifdef __cplusplus
}
#endif

#endif
