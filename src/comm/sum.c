/* A sum has three stages. The accumulator adds within the share. Each whole subtree of the share is
 * then cut into slices, one for each owner. The owner adds the slices of all subtrees up to the root. */
#include "comm/sum.h"

#include "comm/accumulator.h"
#include "comm/tally.h"
#include "comm/tree.h"
#include "core/memory.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

/* left += right */
typedef struct {
    float *left;
    const float *right;
} addition;

struct iso_sum {
    iso_sum_options options;
    int rank, ranks;
    int64_t *owned;  /* rank r owns the floats from owned[r] to owned[r + 1] */
    int64_t *shares; /* and has the leaves from shares[r] to shares[r + 1] */
    int64_t leaves;
    iso_accumulator *accumulator;
    iso_tally *tally;

    float **inbox; /* one slice for each subtree of the other processes */
    int64_t inbox_count;
    iso_partial *mine;   /* the whole subtrees of this share */
    iso_partial *slices; /* the owned part of every subtree, in the order of their leaves */
    addition *additions;
    int64_t addition_count, addition_floats;
    const float *total;
};

static iso_range share_of(const iso_sum *sum, int rank) {
    return (iso_range){sum->shares[rank], sum->shares[rank + 1]};
}

iso_range iso_sum_owned(const iso_sum *sum, int rank) {
    return (iso_range){sum->owned[rank], sum->owned[rank + 1]};
}

static size_t owned_bytes(const iso_sum *sum, int rank) {
    return (size_t)(sum->owned[rank + 1] - sum->owned[rank]) * sizeof(float);
}

typedef struct {
    int64_t vectors, my_subtrees, other_subtrees;
} needs;

/* A short batch has other shares, and may need more than the full one. */
static needs largest_needs(iso_sum *sum) {
    needs most = {0};
    for (int64_t leaves = 1; leaves <= sum->options.max_leaves; leaves++) {
        iso_share_bounds(leaves, sum->ranks, sum->shares);
        int64_t all = 0, mine = iso_tree_cover_count(share_of(sum, sum->rank), leaves);
        for (int rank = 0; rank < sum->ranks; rank++)
            all += iso_tree_cover_count(share_of(sum, rank), leaves);
        int64_t vectors = iso_accumulator_need(share_of(sum, sum->rank), leaves, sum->options.workers);
        most.vectors = ISO_MAX(most.vectors, vectors);
        most.my_subtrees = ISO_MAX(most.my_subtrees, mine);
        most.other_subtrees = ISO_MAX(most.other_subtrees, all - mine);
    }
    return most;
}

static iso_status allocate_buffers(iso_sum *sum, iso_error *error) {
    const iso_sum_options *options = &sum->options;
    needs most = largest_needs(sum);
    size_t subtrees = (size_t)(most.my_subtrees + most.other_subtrees);
    sum->accumulator = iso_accumulator_create(options->device, options->count, most.vectors);
    sum->inbox = iso_allocate((size_t)most.other_subtrees, sizeof *sum->inbox);
    sum->mine = iso_allocate((size_t)most.my_subtrees, sizeof *sum->mine);
    sum->slices = iso_allocate(subtrees, sizeof *sum->slices);
    sum->additions = iso_allocate(subtrees + (size_t)most.vectors, sizeof *sum->additions);
    bool complete = sum->accumulator && sum->inbox && sum->mine && sum->slices && sum->additions;
    size_t slice_floats = owned_bytes(sum, sum->rank) / sizeof(float);
    while (complete && sum->inbox_count < most.other_subtrees) {
        float *slice = options->device->allocate(options->device, ISO_MAX(slice_floats, 1));
        complete = slice != NULL;
        if (complete)
            sum->inbox[sum->inbox_count++] = slice;
    }
    if (!complete)
        return iso_fail(error, ISO_ERROR_MEMORY,
                        "out of memory for %" PRId64 " gradient buffers of %.1f MB; use fewer threads",
                        most.vectors, 4e-6 * (double)options->count);
    size_t messages = (size_t)((most.my_subtrees + 2) * sum->ranks + most.other_subtrees);
    return iso_group_reserve(options->group, messages,
                             (subtrees + 1) * (size_t)options->count * sizeof(float), error);
}

static iso_status build(iso_sum *sum, iso_error *error) {
    const iso_sum_options *options = &sum->options;
    if (options->count < 0 || options->record_width < 0 || options->max_leaves < 1 || options->workers < 1)
        return iso_fail(error, ISO_ERROR_USAGE, "a sum needs a leaf, a worker, and sizes of 0 or more");
    if (sum->ranks > 1 && !options->device->host_visible)
        return iso_fail(error, ISO_ERROR_UNSUPPORTED,
                        "MPI cannot reach the memory of device %s; use one process", options->device->name);
    sum->owned = iso_allocate((size_t)sum->ranks + 1, sizeof(int64_t));
    sum->shares = iso_allocate((size_t)sum->ranks + 1, sizeof(int64_t));
    if (!sum->owned || !sum->shares)
        return iso_fail_memory(error);
    iso_share_bounds(iso_divide_up(options->count, ISO_CHUNK_FLOATS), sum->ranks, sum->owned);
    for (int rank = 0; rank <= sum->ranks; rank++)
        sum->owned[rank] = ISO_MIN(sum->owned[rank] * ISO_CHUNK_FLOATS, options->count);
    iso_status status =
        iso_tally_create(options->group, options->record_width, options->max_leaves, &sum->tally, error);
    return status == ISO_OK ? allocate_buffers(sum, error) : status;
}

iso_status iso_sum_create(const iso_sum_options *options, iso_sum **result, iso_error *error) {
    iso_sum *sum = iso_allocate(1, sizeof *sum);
    *result = NULL;
    if (!sum)
        return iso_fail_memory(error);
    sum->options = *options;
    sum->rank = iso_group_rank(options->group);
    sum->ranks = iso_group_size(options->group);
    iso_status status = build(sum, error);
    if (status == ISO_OK)
        *result = sum;
    else
        iso_sum_destroy(sum);
    return status;
}

void iso_sum_destroy(iso_sum *sum) {
    if (!sum)
        return;
    for (int64_t i = 0; i < sum->inbox_count; i++)
        sum->options.device->release(sum->options.device, sum->inbox[i]);
    iso_accumulator_destroy(sum->accumulator);
    iso_tally_destroy(sum->tally);
    free(sum->owned);
    free(sum->shares);
    free(sum->inbox);
    free(sum->mine);
    free(sum->slices);
    free(sum->additions);
    free(sum);
}

const iso_sum_options *iso_sum_options_of(const iso_sum *sum) {
    return &sum->options;
}

int64_t iso_sum_leaves(const iso_sum *sum) {
    return sum->leaves;
}

const float *iso_sum_total(const iso_sum *sum) {
    return sum->total;
}

iso_range iso_sum_begin(iso_sum *sum, int64_t leaves) {
    assert(leaves >= 1 && leaves <= sum->options.max_leaves);
    sum->leaves = leaves;
    sum->total = NULL;
    iso_share_bounds(leaves, sum->ranks, sum->shares);
    iso_accumulator_begin(sum->accumulator, share_of(sum, sum->rank), leaves);
    return iso_tally_begin(sum->tally, leaves);
}

bool iso_sum_claim(iso_sum *sum, int64_t *leaf, float **vector) {
    return iso_accumulator_claim(sum->accumulator, leaf, vector);
}

void iso_sum_put(iso_sum *sum, int64_t leaf, float *vector, const void *record) {
    iso_tally_put(sum->tally, leaf, record);
    iso_accumulator_put(sum->accumulator, leaf, vector);
}

void iso_sum_fail(iso_sum *sum, int64_t leaf, const iso_error *failure) {
    iso_tally_fail(sum->tally, leaf, failure);
    iso_accumulator_stop(sum->accumulator);
}

/* Lists the additions that make `subtree` from the partial sums at `*next`, and returns where it will be. */
static float *plan(iso_sum *sum, iso_range subtree, const iso_partial **next) {
    assert((*next)->leaves.first == subtree.first && (*next)->leaves.end <= subtree.end);
    if ((*next)->leaves.end == subtree.end)
        return (*next)++->vector;
    int64_t split = iso_tree_split(subtree);
    float *left = plan(sum, (iso_range){subtree.first, split}, next);
    const float *right = plan(sum, (iso_range){split, subtree.end}, next);
    sum->additions[sum->addition_count++] = (addition){left, right};
    return left;
}

static void add_stretch(const iso_sum *sum, int64_t first, int64_t count) {
    iso_device *device = sum->options.device;
    for (const addition *a = sum->additions; a < sum->additions + sum->addition_count; a++)
        device->add(device, a->left + first, a->left + first, a->right + first, (size_t)count);
}

static void add_chunk(void *context, int64_t chunk, int thread) {
    (void)thread;
    const iso_sum *sum = context;
    int64_t first = chunk * ISO_CHUNK_FLOATS;
    add_stretch(sum, first, ISO_MIN(ISO_CHUNK_FLOATS, sum->addition_floats - first));
}

/* On the host, a chunk goes through all additions while it is in cache. */
static void run_plan(iso_sum *sum, int64_t floats) {
    sum->addition_floats = floats;
    if (!sum->options.device->host_visible)
        add_stretch(sum, 0, floats);
    else if (sum->addition_count > 0)
        iso_pool_run(sum->options.pool, iso_divide_up(floats, ISO_CHUNK_FLOATS), add_chunk, sum);
    sum->addition_count = 0;
}

/* Fills sum->mine, and returns its length. */
static int64_t finish_share(iso_sum *sum) {
    const iso_partial *next = NULL;
    iso_accumulator_finish(sum->accumulator, &next);
    iso_range share = share_of(sum, sum->rank);
    int64_t count = 0;
    for (int64_t first = share.first; first < share.end; first = sum->mine[count++].leaves.end) {
        iso_range subtree = iso_tree_largest(first, share.end, sum->leaves);
        sum->mine[count] = (iso_partial){subtree, plan(sum, subtree, &next)};
    }
    run_plan(sum, sum->options.count);
    return count;
}

/* Fills sum->slices. */
static void start_receiving(iso_sum *sum) {
    iso_partial *slice = sum->slices;
    const iso_partial *mine = sum->mine;
    float **inbox = sum->inbox;
    for (int rank = 0; rank < sum->ranks; rank++) {
        iso_range share = share_of(sum, rank);
        for (int64_t first = share.first; first < share.end; first = slice++->leaves.end) {
            slice->leaves = iso_tree_largest(first, share.end, sum->leaves);
            slice->vector = rank == sum->rank ? mine++->vector + sum->owned[rank] : *inbox++;
            if (rank != sum->rank)
                iso_group_start_receive(sum->options.group, rank, slice->vector, owned_bytes(sum, sum->rank));
        }
    }
}

/* Each rank starts with its successor, so that no owner is sent to by all at once. */
static void start_sending(const iso_sum *sum, const float *vector) {
    for (int hop = 1; hop < sum->ranks; hop++) {
        int owner = (sum->rank + hop) % sum->ranks;
        iso_group_start_send(sum->options.group, owner, vector + sum->owned[owner], owned_bytes(sum, owner));
    }
}

iso_status iso_sum_finish(iso_sum *sum, void *record, uint32_t *flags, iso_error *error) {
    int64_t my_subtrees = finish_share(sum);
    iso_error failure;
    if (sum->ranks > 1 && sum->options.device->wait(sum->options.device, &failure) != ISO_OK)
        iso_tally_fail(sum->tally, INT64_MAX, &failure);
    /* A process that has failed sends its slices all the same: its peers learn of it in this round. */
    start_receiving(sum);
    for (int64_t i = 0; i < my_subtrees; i++)
        start_sending(sum, sum->mine[i].vector);
    iso_status status = iso_tally_finish(sum->tally, record, flags, error); /* waits for the slices too */
    if (status != ISO_OK)
        return status;
    const iso_partial *next = sum->slices;
    sum->total = plan(sum, (iso_range){0, sum->leaves}, &next);
    run_plan(sum, sum->owned[sum->rank + 1] - sum->owned[sum->rank]);
    return ISO_OK;
}

iso_status iso_sum_spread(iso_sum *sum, float *vector, iso_error *error) {
    iso_group *group = sum->options.group;
    for (int hop = 1; hop < sum->ranks; hop++) {
        int owner = (sum->rank - hop + sum->ranks) % sum->ranks;
        iso_group_start_receive(group, owner, vector + sum->owned[owner], owned_bytes(sum, owner));
        iso_group_start_send(group, (sum->rank + hop) % sum->ranks, vector + sum->owned[sum->rank],
                             owned_bytes(sum, sum->rank));
    }
    return iso_group_wait(group, error);
}
