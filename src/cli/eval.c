/* isotrain eval */
#include "cli/job.h"
#include "train/train.h"

#include <stdio.h>
#include <stdlib.h>

static iso_status print_result(const iso_result *result, const char *split, bool json, iso_error *error) {
    if (json) {
        char *text = iso_result_to_json(result, split);
        if (!text)
            return iso_fail_memory(error);
        puts(text);
        free(text);
    } else {
        char text[192];
        iso_result_describe(result, text, sizeof text);
        printf("%s%s%s\n", split ? split : "", split ? " " : "", text);
    }
    return iso_flush_output(error);
}

static iso_status evaluate(void *context, const iso_workers *workers, iso_error *error) {
    const iso_arguments *arguments = context;
    const iso_word_list *operands = &arguments->operands;
    iso_result result = {0};
    const char *split = NULL;
    if (workers->rank == 0)
        iso_print_launch_warning(workers);
    iso_status status = iso_evaluate(workers, operands->items[0],
                                     operands->count > 1 ? operands->items[1] : NULL, &result, &split, error);
    if (status)
        return status;
    status = workers->rank == 0 ? print_result(&result, split, arguments->json, error) : ISO_OK;
    return iso_group_agree(workers->group, status, error);
}

static int run(const iso_arguments *arguments) {
    iso_arguments context = *arguments;
    iso_job job = {evaluate, &context, ISO_GROUP_TIMEOUT_SECONDS, NULL};
    iso_error error = {0};
    return iso_job_run(&job, arguments, &error);
}

const iso_command iso_command_eval = {
    .name = "eval",
    .operands = "RUN|MODEL [DATA]",
    .purpose = "Score a trained model on its run's held-out split, or on other data",
    .examples = "  isotrain eval runs/pets\n"
                "  isotrain eval runs/pets/model.safetensors new-photos --json\n",
    .operands_least = 1,
    .operands_most = 2,
    .flags = ISO_FLAGS_COMPUTE | ISO_FLAGS_RESULTS,
    .run = run,
};
