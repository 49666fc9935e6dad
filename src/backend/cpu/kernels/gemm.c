#include "backend/cpu/kernels/gemm.h"
#include "core/memory.h"

enum {
    DEPTH_UNROLL = 4
};

typedef struct {
    const float *a, *b;
    float *c;
    const float *fetch;
} block;

ISO_INLINE void multiply_add(vec sums[GEMM_ROWS][GEMM_VECTORS], int rows, int vectors, const float *a,
                             ptrdiff_t a_row_step, const float *b) {
    vec right[GEMM_VECTORS];
    ISO_UNROLL
    for (int v = 0; v < vectors; v++)
        right[v] = vec_load(b + v * LANES);
    ISO_UNROLL
    for (int row = 0; row < rows; row++) {
        vec left = vec_all(a[row * a_row_step]);
        ISO_UNROLL
        for (int v = 0; v < vectors; v++)
            sums[row][v] = vec_fma(left, right[v], sums[row][v]);
    }
}

ISO_INLINE void multiply_block(const gemm_product *product, block at, int rows, int vectors,
                               ptrdiff_t a_row_step, ptrdiff_t a_depth_step) {
    ptrdiff_t b_step = product->b.row_step, c_step = product->c.row_step;
    vec sums[GEMM_ROWS][GEMM_VECTORS];
    bool accumulate = product->accumulate, hungry = product->hungry;
    ISO_UNROLL
    for (int row = 0; row < rows; row++) {
        ISO_UNROLL
        for (int v = 0; v < vectors; v++)
            sums[row][v] = accumulate ? vec_load(at.c + row * c_step + v * LANES) : vec_all(0);
    }
    int left = product->depth;
    for (; left >= DEPTH_UNROLL; left -= DEPTH_UNROLL) {
        ISO_UNROLL
        for (int i = 0; i < DEPTH_UNROLL; i++, at.a += a_depth_step, at.b += b_step) {
            if (i == 0 || (i == DEPTH_UNROLL / 2 && hungry)) {
                __builtin_prefetch(at.fetch, 0, 2);
                at.fetch += LINE_FLOATS;
            }
            multiply_add(sums, rows, vectors, at.a, a_row_step, at.b);
        }
    }
    for (; left > 0; left--, at.a += a_depth_step, at.b += b_step)
        multiply_add(sums, rows, vectors, at.a, a_row_step, at.b);
    ISO_UNROLL
    for (int row = 0; row < rows; row++) {
        ISO_UNROLL
        for (int v = 0; v < vectors; v++)
            vec_store(at.c + row * c_step + v * LANES, sums[row][v]);
    }
}

/* The rest of this file turns run-time sizes into constants for multiply_block. */
ISO_INLINE void multiply_rows(const gemm_product *product, block at, int rows, int vectors,
                              ptrdiff_t a_row_step, ptrdiff_t a_depth_step) {
    switch (rows) {
    case 1:
        multiply_block(product, at, 1, vectors, a_row_step, a_depth_step);
        break;
    case 2:
        multiply_block(product, at, 2, vectors, a_row_step, a_depth_step);
        break;
    case 3:
        multiply_block(product, at, 3, vectors, a_row_step, a_depth_step);
        break;
    case 4:
        multiply_block(product, at, 4, vectors, a_row_step, a_depth_step);
        break;
    case 5:
        multiply_block(product, at, 5, vectors, a_row_step, a_depth_step);
        break;
    default:
        multiply_block(product, at, GEMM_ROWS, vectors, a_row_step, a_depth_step);
    }
}

typedef struct {
    const gemm_ahead *next, *end;
    gemm_ahead now;
} fetcher;

/* Where the next block starts to fetch. With nothing left it touches `idle`, which is in cache. */
ISO_INLINE const float *fetch_next(fetcher *self, ptrdiff_t count, const float *idle) {
    while (self->now.count <= 0) {
        if (self->next == self->end)
            return idle;
        self->now = *self->next++;
    }
    const float *start = self->now.start;
    self->now.start += ISO_MIN(count, self->now.count);
    self->now.count -= count;
    return start;
}

/* The rows are dealt evenly, since a block of one or two cannot fill the multipliers. */
ISO_INLINE void multiply_panel(const gemm_product *product, block at, int vectors, fetcher *ahead,
                               ptrdiff_t a_row_step, ptrdiff_t a_depth_step) {
    int blocks = (product->rows + GEMM_ROWS - 1) / GEMM_ROWS;
    int least = product->rows / blocks, longer = product->rows % blocks;
    ptrdiff_t fetched = product->depth / DEPTH_UNROLL * (product->hungry ? 2 : 1) * LINE_FLOATS;
    for (int i = 0; i < blocks; i++) {
        int rows = least + (i < longer);
        at.fetch = fetch_next(ahead, fetched, at.b);
        multiply_rows(product, at, rows, vectors, a_row_step, a_depth_step);
        at.a += rows * a_row_step;
        at.c += rows * product->c.row_step;
    }
}

ISO_INLINE void multiply(const gemm_product *product, ptrdiff_t a_row_step, ptrdiff_t a_depth_step) {
    fetcher ahead = {.next = product->ahead, .end = product->ahead + GEMM_AHEAD_MAX};
    for (int column = 0; column < product->columns;) {
        block at = {product->a, gemm_at(product->b, 0, column), gemm_at(product->c, 0, column), NULL};
        int vectors = (product->columns - column) / LANES;
        if (vectors >= GEMM_VECTORS)
            multiply_panel(product, at, vectors = GEMM_VECTORS, &ahead, a_row_step, a_depth_step);
        else if (GEMM_VECTORS > 2 && vectors >= 2)
            multiply_panel(product, at, vectors = 2, &ahead, a_row_step, a_depth_step);
        else
            multiply_panel(product, at, vectors = 1, &ahead, a_row_step, a_depth_step);
        column += vectors * LANES;
    }
}

/* One of A's two steps is 1. */
void iso_gemm(const gemm_product *product) {
    if (product->a_depth_step == 1)
        multiply(product, product->a_row_step, 1);
    else
        multiply(product, 1, product->a_depth_step);
}
