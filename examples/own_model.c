/* Trains a linear classifier of its own on a folder of images, with isotrain's loader.
 *
 *     own_model FOLDER [THREADS]
 */
#include <isotrain/data.h>

#include <stdio.h>
#include <stdlib.h>

enum {
    SIDE = 8,
    FEATURES = SIDE * SIDE * 3
};

/* A transform of our own. Its random number makes it the same on any thread, in any run. */
static iso_status change_exposure(void *context, const iso_sample_call *call, iso_error *error) {
    (void)context;
    (void)error;
    float gain = call->training ? 0.8f + 0.4f * iso_random_uniform(call->random, 0) : 1;
    for (int i = 0; i < FEATURES; i++)
        call->output[i] = gain * call->input[i] - 0.5f;
    return ISO_OK;
}

static iso_status open_data(const char *folder, iso_dataset **train, iso_dataset **test, iso_error *error) {
    iso_dataset *files = NULL, *small = NULL, *exposed = NULL;
    iso_map_options exposure = {.size = sizeof exposure, .apply = change_exposure};
    iso_status status = iso_dataset_open(folder, NULL, &files, error);
    if (!status)
        status = iso_dataset_transform(files, "[resize: [8, 8], random_flip]", &small, error);
    if (!status)
        status = iso_dataset_map(small, &exposure, &exposed, error);
    if (!status)
        status = iso_dataset_split(exposed, 0.2, 1, test, train, error);
    iso_dataset_release(files);
    iso_dataset_release(small);
    iso_dataset_release(exposed);
    return status;
}

/* A perceptron, with weights [classes, FEATURES]. Returns whether it was right. */
static bool classify(float *weights, int classes, const float *input, int label, bool learn) {
    int best = 0;
    float best_score = 0;
    for (int c = 0; c < classes; c++) {
        float score = 0;
        for (int i = 0; i < FEATURES; i++)
            score += weights[c * FEATURES + i] * input[i];
        if (c == 0 || score > best_score) {
            best = c;
            best_score = score;
        }
    }
    for (int i = 0; learn && best != label && i < FEATURES; i++) {
        weights[label * FEATURES + i] += input[i];
        weights[best * FEATURES + i] -= input[i];
    }
    return best == label;
}

static iso_status run(iso_dataset *dataset, bool training, int threads, float *weights, iso_error *error) {
    iso_loader_options options = {.size = sizeof options,
                                  .batch = 32,
                                  .epochs = training ? 5 : 1,
                                  .training = training,
                                  .shuffle = training,
                                  .threads = threads};
    iso_loader *loader = NULL;
    const iso_batch *batch = NULL;
    long right = 0;
    iso_status status = iso_loader_create(dataset, &options, &loader, error);
    while (!status) {
        status = iso_loader_next(loader, &batch, error);
        if (status || !batch)
            break;
        const float *inputs = batch->input.data;
        const int32_t *labels = batch->labels.data;
        for (int64_t i = 0; i < batch->samples; i++)
            right +=
                classify(weights, iso_dataset_classes(dataset), inputs + i * FEATURES, labels[i], training);
        if (batch->ends_epoch) {
            printf("%s accuracy %.3f\n", training ? "train" : "test",
                   (double)right / (double)iso_dataset_count(dataset));
            right = 0;
        }
        iso_batch_release(batch);
    }
    iso_loader_destroy(loader);
    return status;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        fputs("usage: own_model FOLDER [THREADS]\n", stderr);
        return 2;
    }
    int threads = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 2;
    iso_dataset *train = NULL, *test = NULL;
    iso_error error = {ISO_ERROR_MEMORY, "out of memory"};
    float *weights = NULL;
    if (open_data(argv[1], &train, &test, &error) == ISO_OK)
        weights = calloc((size_t)iso_dataset_classes(train), FEATURES * sizeof(float));
    bool done = weights && run(train, true, threads, weights, &error) == ISO_OK &&
                run(test, false, threads, weights, &error) == ISO_OK;
    if (!done)
        fprintf(stderr, "own_model: %s\n", error.message);
    free(weights);
    iso_dataset_release(train);
    iso_dataset_release(test);
    return done ? 0 : 1;
}
