#include "report/metrics.h"

#include "core/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct iso_metrics {
    char *path;
    int descriptor;
};

iso_status iso_metrics_open(const char *path, iso_metrics **metrics, iso_error *error) {
    iso_metrics *opened = *metrics = calloc(1, sizeof *opened);
    if (!opened)
        return iso_fail_memory(error);
    opened->descriptor = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    iso_status status = ISO_OK;
    if (opened->descriptor < 0)
        status = iso_fail(error, ISO_ERROR_IO, "cannot write %s: %s", path, strerror(errno));
    opened->path = strdup(path);
    if (!status && !opened->path)
        status = iso_fail_memory(error);
    if (status) {
        iso_metrics_close(opened);
        *metrics = NULL;
    }
    return status;
}

void iso_metrics_close(iso_metrics *metrics) {
    if (!metrics)
        return;
    if (metrics->descriptor >= 0)
        close(metrics->descriptor);
    free(metrics->path);
    free(metrics);
}

static iso_status append(iso_metrics *metrics, const char *line, iso_error *error) {
    for (size_t left = strlen(line); left > 0;) {
        ssize_t written = write(metrics->descriptor, line, left);
        if (written < 0 && errno == EINTR)
            continue;
        if (written < 0)
            return iso_fail(error, ISO_ERROR_IO, "cannot write %s: %s", metrics->path, strerror(errno));
        line += written;
        left -= (size_t)written;
    }
    return ISO_OK;
}

iso_status iso_metrics_add_step(iso_metrics *metrics, const iso_step_record *record, iso_error *error) {
    char line[256];
    snprintf(line, sizeof line,
             "{\"step\": %" PRId64 ", \"epoch\": %" PRId64 ", \"loss\": %.9g, \"learning_rate\": %.9g, "
             "\"samples\": %" PRId64 ", \"seconds\": %.6f}\n",
             record->step, record->epoch, record->loss, record->learning_rate, record->samples,
             record->seconds);
    return append(metrics, line, error);
}

iso_status iso_metrics_add_validation(iso_metrics *metrics, int64_t step, int64_t epoch,
                                      const iso_result *result, iso_error *error) {
    char *json = iso_result_to_json(result, NULL);
    char *line = json ? iso_format("{\"step\": %" PRId64 ", \"epoch\": %" PRId64 ", \"validation\": %s}\n",
                                   step, epoch, json)
                      : NULL;
    iso_status status = line ? append(metrics, line, error) : iso_fail_memory(error);
    free(line);
    free(json);
    return status;
}
