/* The score of a model on one split. */
#ifndef ISO_REPORT_RESULT_H
#define ISO_REPORT_RESULT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    int64_t samples; /* 0: there is no such split */
    double loss;
    bool has_labels;
    double accuracy, balanced_accuracy; /* with labels */
    double psnr, input_psnr;            /* otherwise, in dB; input_psnr is NaN where the shapes differ */
} iso_result;

/* For people: "loss 0.4123, accuracy 87.50% (10000 samples)". */
void iso_result_describe(const iso_result *result, char *text, size_t size);

/* One JSON object on one line. The caller frees it; NULL when memory runs out. */
char *iso_result_to_json(const iso_result *result);

#endif
