/* The sum of one long vector and one small record for each leaf (a micro-batch's gradient and score),
 * along the fixed tree (comm/tree.h). The bits depend on the leaves alone.
 *
 *     iso_sum_begin(sum, leaves);
 *     on each worker:  while (iso_sum_claim(sum, &leaf, &vector)) {
 *                          fill vector and record;
 *                          iso_sum_put(sum, leaf, vector, &record);  or  iso_sum_fail(sum, leaf, &error);
 *                      }
 *     status = iso_sum_finish(sum, &total_record, &flags, error);
 *
 * The vector is cut into chunks of ISO_CHUNK_FLOATS, and each process ends with the total of those it
 * owns. Nothing is allocated after iso_sum_create. */
#ifndef ISO_COMM_SUM_H
#define ISO_COMM_SUM_H

#include "comm/group.h"
#include "core/pool.h"
#include "core/share.h"
#include "device/device.h"

enum {
    ISO_CHUNK_FLOATS = 4096
};

typedef struct iso_sum iso_sum;

/* The sum borrows every pointer here for its whole life. */
typedef struct {
    iso_group *group;
    iso_device *device;
    iso_pool *pool;
    int64_t count;      /* floats in a vector */
    int record_width;   /* doubles in a record */
    int64_t max_leaves; /* over all processes */
    int workers;        /* leaves that this process may have claimed and not yet put */
} iso_sum_options;

/* Not collective. */
iso_status iso_sum_create(const iso_sum_options *options, iso_sum **result, iso_error *error);
void iso_sum_destroy(iso_sum *sum);
const iso_sum_options *iso_sum_options_of(const iso_sum *sum);

/* Starts a sum of 1 to max_leaves leaves. Returns this process's iso_share of them. */
iso_range iso_sum_begin(iso_sum *sum, int64_t leaves);

/* Thread-safe; never waits for another leaf. Gives the next leaf of the share, and device memory for its
 * vector, which the caller overwrites. False when none is left, or after iso_sum_fail. */
bool iso_sum_claim(iso_sum *sum, int64_t *leaf, float **vector);

/* Thread-safe. Takes the vector back, and adds what can be added. Call it from one of the pool's jobs,
 * so that every addition treats denormals alike. */
void iso_sum_put(iso_sum *sum, int64_t leaf, float *vector, const void *record);

/* Thread-safe. In place of iso_sum_put, or with leaf -1 at any time between begin and finish. */
void iso_sum_fail(iso_sum *sum, int64_t leaf, const iso_error *failure);

/* Collective, one round of messages; call it outside any team, after a failure too. `record`, `flags`
 * and the status are as in iso_tally_finish: the same on every process. */
iso_status iso_sum_finish(iso_sum *sum, void *record, uint32_t *flags, iso_error *error);

/* The number of leaves given to iso_sum_begin. */
int64_t iso_sum_leaves(const iso_sum *sum);

/* The floats that a rank owns: its iso_share of the chunks. */
iso_range iso_sum_owned(const iso_sum *sum, int rank);

/* Device memory: the total of the floats that this process owns, from the first of them. Valid from
 * iso_sum_finish to the next iso_sum_begin. */
const float *iso_sum_total(const iso_sum *sum);

/* Collective. Completes `vector` (`count` floats that the host can see), of which each process has
 * filled the part that it owns. */
iso_status iso_sum_spread(iso_sum *sum, float *vector, iso_error *error);

#endif
