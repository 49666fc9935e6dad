/* Only operations that IEEE 754 rounds exactly, and the build forbids contraction: a vector body and its
 * scalar tail give the same bits. */
#include "optim/kernels.h"

#include <math.h>
#include <stddef.h>

enum {
    LANES = 8
};

/* Value i goes to lane i % LANES, so the order is the same at any vector width. */
static double host_sum_of_squares(const float *values, int64_t count) {
    double lanes[LANES] = {0};
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
#pragma GCC unroll 8
        for (int lane = 0; lane < LANES; lane++)
            lanes[lane] += (double)values[i + lane] * (double)values[i + lane];
    double tail = 0;
    for (; i < count; i++)
        tail += (double)values[i] * (double)values[i];
    return ((lanes[0] + lanes[1]) + (lanes[2] + lanes[3])) + ((lanes[4] + lanes[5]) + (lanes[6] + lanes[7])) +
           tail;
}

static void host_sgd(iso_sgd_step step, const float *restrict gradient, float *restrict weights,
                     float *restrict velocity, int64_t count) {
    float scale = step.scale, rate = step.rate, decay = step.decay, momentum = step.momentum;
    if (!velocity) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            weights[i] -= rate * (scale * gradient[i] + decay * weights[i]);
        return;
    }
    /* Products with 0 and 1 are exact, and keep the choice out of the loop. */
    float of_gradient = step.nesterov ? 1.0f : 0.0f, of_velocity = step.nesterov ? momentum : 1.0f;
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        float g = scale * gradient[i] + decay * weights[i];
        velocity[i] = momentum * velocity[i] + g;
        weights[i] -= rate * (of_gradient * g + of_velocity * velocity[i]);
    }
}

static void host_adam(iso_adam_step step, const float *restrict gradient, float *restrict weights,
                      float *restrict mean, float *restrict square, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        float g = step.scale * gradient[i] + step.decay * weights[i];
        mean[i] += step.gain1 * (g - mean[i]);
        square[i] = step.beta2 * square[i] + step.gain2 * g * g;
        float denominator = sqrtf(square[i]) * step.unbias + step.epsilon;
        weights[i] = step.shrink * weights[i] - step.rate * (mean[i] / denominator);
    }
}

static void host_blend(float keep, float gain, const float *restrict total, float *restrict running,
                       int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        running[i] = keep * running[i] + gain * total[i];
}

const iso_optimizer_kernels *iso_optimizer_host_kernels(void) {
    static const iso_optimizer_kernels kernels = {host_sum_of_squares, host_sgd, host_adam, host_blend};
    return &kernels;
}
