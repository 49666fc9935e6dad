/* Losses and metrics as sums over samples. The trainer divides by the batch's total weight, so a
 * micro-batch needs to know nothing about the others. */
#ifndef ISO_NN_LOSS_H
#define ISO_NN_LOSS_H

#include <stdint.h>

typedef enum {
    ISO_LOSS_CROSS_ENTROPY,
    ISO_LOSS_MSE,
    ISO_LOSS_L1,
} iso_loss_kind;

typedef struct {
    iso_loss_kind kind;
    double label_smoothing;
    const float *class_weights; /* borrowed; NULL for equal weights */
} iso_loss;

typedef struct {
    double loss;   /* sum of the samples' weighted losses; mse and l1 average within a sample */
    double weight; /* sum of the samples' weights */
    double samples;
    double correct; /* cross entropy: samples whose largest output is the label */
    double psnr;    /* mse and l1: sum of iso_psnr over the samples */
} iso_score;

/* Adds one sample of `size` outputs to `score`. Cross entropy reads `label`, the others `target`.
 * `gradient`, unless NULL, receives the derivative of what was added to score->loss. */
void iso_loss_sample(const iso_loss *loss, const float *output, int64_t size, int32_t label,
                     const float *target, float *gradient, iso_score *score);

/* In dB, for a peak of 1; at most 100. */
double iso_psnr(double mean_squared_error);

#endif
