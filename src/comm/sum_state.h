/* The inside of a sum, shared by sum.c (memory and the calls) and sum_pipeline.c (adding and sending). */
#ifndef ISO_COMM_SUM_STATE_H
#define ISO_COMM_SUM_STATE_H

#include "comm/accumulator.h"
#include "comm/courier.h"
#include "comm/flow.h"
#include "comm/sum.h"
#include "comm/tally.h"

enum {
    ISO_SUM_WINDOW = 6 /* rounds that a flow may have under way */
};

/* left += right */
typedef struct {
    const iso_partial *left, *right;
} iso_addition;

struct iso_sum {
    iso_sum_options options;
    iso_ownership layout;
    int rank, ranks;
    int senders; /* the ranks that are no servers */
    iso_accumulator *accumulator;
    iso_tally *tally;
    iso_courier *courier; /* NULL without overlap */
    float **inbox;        /* for each subtree of the other processes: the chunks owned here, packed */
    int64_t inbox_count;
    float *whole; /* where totals return to; NULL where they do not */

    /* The sum under way. */
    int64_t leaves;
    int64_t *shares;        /* rank r has the leaves from shares[r] to shares[r + 1] */
    iso_partial *subtrees;  /* the whole subtrees of all shares, in order */
    int64_t *first_subtree; /* of each rank, and then their number */
    int64_t passes;         /* the most subtrees in one share */
    int64_t produced;       /* rounds whose stripe of this process's subtree is added up */
    int64_t combined;       /* stripes, from the last, whose owned piece holds the total */
    iso_flow slices_out, slices_in, totals_out, totals_in;
    float *spreading; /* the vector of iso_sum_spread, during that call */
    bool finishing;   /* no leaf is at work */

    /* The additions under way. */
    iso_partial *partials;
    iso_addition *additions;
    int64_t addition_count, first_task;
};

/* Lists the subtrees of `shares`, and rewinds the flows. */
void iso_sum_pipeline_begin(iso_sum *sum);

/* An iso_errand. */
bool iso_sum_pipeline_advance(void *context, iso_pool *pool);

/* Advances, and waits, until the last message has been started. */
iso_status iso_sum_pipeline_drain(iso_sum *sum, iso_error *error);

/* Where a chunk of a subtree's sum is. */
float *iso_sum_address(const iso_sum *sum, const iso_partial *partial, int64_t chunk);

#endif
