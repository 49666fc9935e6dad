#include "nn/loss.h"

#include <assert.h>
#include <math.h>
#include <stdbool.h>

static double class_weight(const iso_loss *loss, int64_t index) {
    return loss->class_weights ? loss->class_weights[index] : 1;
}

static double target_mass(const iso_loss *loss, int64_t index, int64_t size, int32_t label) {
    double smoothing = loss->label_smoothing;
    return class_weight(loss, index) * (smoothing / (double)size + (index == label ? 1 - smoothing : 0));
}

/* With p the softmax and t the target's mass, weighted by class: loss = -sum t log p, whose derivative
 * is p sum(t) - t. The sample weighs as much as its label's class, smoothed or not. */
static void cross_entropy(const iso_loss *loss, const float *output, int64_t size, int32_t label,
                          float *gradient, iso_score *score) {
    assert(label >= 0 && label < size);
    int64_t best = 0;
    for (int64_t i = 1; i < size; i++)
        if (output[i] > output[best])
            best = i;
    double largest = output[best], exponentials = 0, total_mass = 0, sum = 0;
    for (int64_t i = 0; i < size; i++)
        exponentials += exp(output[i] - largest);
    double log_sum = log(exponentials);
    for (int64_t i = 0; i < size; i++) {
        double mass = target_mass(loss, i, size, label);
        total_mass += mass;
        if (mass != 0 || i == label) /* an output of -infinity that is not asked for costs nothing */
            sum += mass * (log_sum - (output[i] - largest));
    }
    for (int64_t i = 0; gradient && i < size; i++)
        gradient[i] =
            (float)(exp(output[i] - largest) / exponentials * total_mass - target_mass(loss, i, size, label));
    score->loss += sum;
    score->weight += class_weight(loss, label);
    score->correct += best == label && !isnan(sum);
}

enum {
    LANES = 8
};

/* Value i goes to lane i % LANES, so that the sums vectorize in an order that the source fixes. */
static void sum_errors(const float *output, const float *target, int64_t size, double *squared,
                       double *absolute) {
    double squares[LANES] = {0}, magnitudes[LANES] = {0};
    int64_t whole = size / LANES * LANES;
    for (int64_t i = 0; i < whole; i += LANES) {
#pragma omp simd
        for (int lane = 0; lane < LANES; lane++) {
            double difference = output[i + lane] - target[i + lane];
            squares[lane] += difference * difference;
            magnitudes[lane] += fabs(difference);
        }
    }
    for (int64_t i = whole; i < size; i++) {
        double difference = output[i] - target[i];
        squares[i - whole] += difference * difference;
        magnitudes[i - whole] += fabs(difference);
    }
    *squared = *absolute = 0;
    for (int lane = 0; lane < LANES; lane++) {
        *squared += squares[lane];
        *absolute += magnitudes[lane];
    }
}

static void mse_gradient(const float *output, const float *target, int64_t size, float *gradient) {
    const float scale = (float)(2 / (double)size);
#pragma omp simd
    for (int64_t i = 0; i < size; i++)
        gradient[i] = (output[i] - target[i]) * scale;
}

static void l1_gradient(const float *output, const float *target, int64_t size, float *gradient) {
    const float scale = (float)(1 / (double)size);
#pragma omp simd
    for (int64_t i = 0; i < size; i++)
        gradient[i] = (float)((output[i] > target[i]) - (output[i] < target[i])) * scale;
}

static void regression(bool mse, const float *output, int64_t size, const float *target, float *gradient,
                       iso_score *score) {
    double squared = 0, absolute = 0;
    sum_errors(output, target, size, &squared, &absolute);
    score->loss += (mse ? squared : absolute) / (double)size;
    score->weight += 1;
    score->psnr += iso_psnr(squared / (double)size);
    if (gradient)
        (mse ? mse_gradient : l1_gradient)(output, target, size, gradient);
}

void iso_loss_sample(const iso_loss *loss, const float *output, int64_t size, int32_t label,
                     const float *target, float *gradient, iso_score *score) {
    if (loss->kind == ISO_LOSS_CROSS_ENTROPY)
        cross_entropy(loss, output, size, label, gradient, score);
    else
        regression(loss->kind == ISO_LOSS_MSE, output, size, target, gradient, score);
    score->samples += 1;
}

double iso_psnr(double mean_squared_error) {
    return mean_squared_error <= 1e-10 ? 100 : -10 * log10(mean_squared_error);
}
