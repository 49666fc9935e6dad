/* metrics.jsonl: a line a step and a line a validation, each written whole as it happens. */
#ifndef ISO_REPORT_METRICS_H
#define ISO_REPORT_METRICS_H

#include "core/error.h"
#include "report/result.h"

/* A finished step. `step` and `epoch` count from 1. */
typedef struct {
    int64_t step, epoch;
    int64_t samples; /* in this step */
    double loss, learning_rate;
    double seconds; /* spent in training steps so far */
} iso_step_record;

typedef struct iso_metrics iso_metrics;

iso_status iso_metrics_open(const char *path, iso_metrics **metrics, iso_error *error);
void iso_metrics_close(iso_metrics *metrics);

/* Allocates nothing. */
iso_status iso_metrics_add_step(iso_metrics *metrics, const iso_step_record *record, iso_error *error);
iso_status iso_metrics_add_validation(iso_metrics *metrics, int64_t step, int64_t epoch,
                                      const iso_result *result, iso_error *error);

#endif
