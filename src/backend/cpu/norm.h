/* Turns a map's sums into the per-channel constants with which it is read (op.h), and into the
 * gradients and statistics of its bias and batch norm. */
#ifndef ISO_BACKEND_CPU_NORM_H
#define ISO_BACKEND_CPU_NORM_H

#include "backend/cpu/op.h"

/* Before the map is written: the constants for evaluation, which training then replaces. */
void iso_cpu_norm_prepare(const iso_cpu_map *map, const float *weights);

/* In training, after call->output was written. */
void iso_cpu_norm_forward(const iso_cpu_kernels *kernels, const iso_cpu_call *call, int64_t parts);

/* After the gradient of call->input was written. */
void iso_cpu_norm_backward(const iso_cpu_call *call, int64_t parts);

#endif
