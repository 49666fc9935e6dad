/* Winograd's F(4, 3) in one dimension: 4 outputs of a 3-tap filter g from 6 inputs d are
 *
 *     y = A' ((G g) * (B' d))
 *
 * at the points 0, +-p, +-q and infinity. With p = 1 / sqrt 2 and q = sqrt 2 the rounding error is
 * several times below that of the textbook's 1 and 2, for the same number of operations. */
#ifndef ISO_BACKEND_CPU_KERNELS_WINOGRAD_MATH_H
#define ISO_BACKEND_CPU_KERNELS_WINOGRAD_MATH_H

#include "backend/cpu/kernels/vector.h"

enum {
    TILE = 4,
    SPAN = 6,
    TAPS = 3,
    POSITIONS = SPAN * SPAN
};

#define POINT_P vec_all(0.70710678118654752f)
#define POINT_Q vec_all(1.41421356237309505f)

/* B' d */
ISO_INLINE void winograd_input(const vec d[SPAN], vec out[SPAN]) {
    vec half = vec_all(0.5f), two = vec_all(2), both = vec_all(2.5f);
    vec even_p = vec_fms(two, d[2], d[4]), odd_p = vec_fms(two, d[1], d[3]);
    vec even_q = vec_fms(half, d[2], d[4]), odd_q = vec_fms(half, d[1], d[3]);
    out[0] = vec_fms(both, d[2], d[0] + d[4]);
    out[1] = vec_fma(POINT_P, odd_p, even_p);
    out[2] = vec_fms(POINT_P, odd_p, even_p);
    out[3] = vec_fma(POINT_Q, odd_q, even_q);
    out[4] = vec_fms(POINT_Q, odd_q, even_q);
    out[5] = vec_fms(both, d[3], d[1] + d[5]);
}

/* A' m */
ISO_INLINE void winograd_output(const vec m[SPAN], vec out[TILE]) {
    vec half = vec_all(0.5f), two = vec_all(2);
    vec even_p = m[1] + m[2], odd_p = POINT_P * (m[1] - m[2]);
    vec even_q = m[3] + m[4], odd_q = POINT_Q * (m[3] - m[4]);
    out[0] = m[0] + even_p + even_q;
    out[1] = odd_p + odd_q;
    out[2] = vec_fma(half, even_p, even_q + even_q);
    out[3] = vec_fma(half, odd_p, vec_fma(two, odd_q, m[5]));
}

/* A y: the transpose of winograd_output */
ISO_INLINE void winograd_spread(const vec y[TILE], vec out[SPAN]) {
    vec half = vec_all(0.5f), two = vec_all(2);
    vec even_p = vec_fma(half, y[2], y[0]), odd_p = vec_fma(half, y[3], y[1]);
    vec even_q = vec_fma(two, y[2], y[0]), odd_q = vec_fma(two, y[3], y[1]);
    out[0] = y[0];
    out[1] = vec_fma(POINT_P, odd_p, even_p);
    out[2] = vec_fms(POINT_P, odd_p, even_p);
    out[3] = vec_fma(POINT_Q, odd_q, even_q);
    out[4] = vec_fms(POINT_Q, odd_q, even_q);
    out[5] = y[3];
}

/* G's row for a point is (1, x, x^2) over the product of its distances to the other points. */
#define WEIGHT_P vec_all(-2.0f / 3)
#define WEIGHT_Q vec_all(1.0f / 6)

/* G g */
ISO_INLINE void winograd_filter(const vec g[TAPS], vec out[SPAN]) {
    vec even_p = vec_fma(vec_all(0.5f), g[2], g[0]), even_q = vec_fma(vec_all(2), g[2], g[0]);
    out[0] = g[0];
    out[1] = WEIGHT_P * vec_fma(POINT_P, g[1], even_p);
    out[2] = WEIGHT_P * vec_fms(POINT_P, g[1], even_p);
    out[3] = WEIGHT_Q * vec_fma(POINT_Q, g[1], even_q);
    out[4] = WEIGHT_Q * vec_fms(POINT_Q, g[1], even_q);
    out[5] = g[2];
}

/* G' u: the transpose of winograd_filter */
ISO_INLINE void winograd_gather(const vec u[SPAN], vec out[TAPS]) {
    vec even_p = WEIGHT_P * (u[1] + u[2]), odd_p = WEIGHT_P * (u[1] - u[2]);
    vec even_q = WEIGHT_Q * (u[3] + u[4]), odd_q = WEIGHT_Q * (u[3] - u[4]);
    out[0] = u[0] + even_p + even_q;
    out[1] = vec_fma(POINT_P, odd_p, POINT_Q * odd_q);
    out[2] = vec_fma(vec_all(0.5f), even_p, vec_fma(vec_all(2), even_q, u[5]));
}

#endif
