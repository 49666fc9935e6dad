#include "comm/accumulator.h"

#include "comm/tree.h"
#include "core/memory.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct iso_accumulator {
    iso_device *device;
    int64_t count, vector_count;
    float **vectors;

    pthread_mutex_t lock; /* never held during an addition */
    iso_range share;
    int64_t leaves, next_leaf, missing; /* `missing` leaves have not been put */
    bool stopped;
    float **spare; /* a stack, so that the vector in cache is used next and the deepest are never touched */
    int64_t spare_count;
    iso_partial *parked; /* waiting for a sibling, in the order of their leaves */
    int64_t parked_count;
};

/* A parked sum is either one of the subtrees that cover the share, or the sibling of a subtree that holds
 * a leaf at work or the next leaf. So when a leaf is claimed, each worker accounts for its own vector
 * and at most one for each level above it, and one subtree of the cover is unfinished. */
int64_t iso_accumulator_need(iso_range share, int64_t leaves, int workers) {
    int64_t length = share.end - share.first;
    int64_t need = workers * (iso_tree_height(length) + INT64_C(1)) + iso_tree_cover_count(share, leaves) - 1;
    return ISO_MIN(need, length);
}

iso_accumulator *iso_accumulator_create(iso_device *device, int64_t count, int64_t vectors) {
    iso_accumulator *accumulator = iso_allocate(1, sizeof *accumulator);
    if (!accumulator)
        return NULL;
    pthread_mutex_init(&accumulator->lock, NULL);
    accumulator->device = device;
    accumulator->count = count;
    accumulator->vectors = iso_allocate((size_t)vectors, sizeof(float *));
    accumulator->spare = iso_allocate((size_t)vectors, sizeof(float *));
    accumulator->parked = iso_allocate((size_t)vectors, sizeof(iso_partial));
    bool complete = accumulator->vectors && accumulator->spare && accumulator->parked;
    while (complete && accumulator->vector_count < vectors) {
        float *vector = device->allocate(device, (size_t)count);
        complete = vector != NULL;
        if (complete)
            accumulator->vectors[accumulator->vector_count++] = vector;
    }
    if (complete)
        return accumulator;
    iso_accumulator_destroy(accumulator);
    return NULL;
}

void iso_accumulator_destroy(iso_accumulator *accumulator) {
    if (!accumulator)
        return;
    for (int64_t i = 0; accumulator->vectors && i < accumulator->vector_count; i++)
        accumulator->device->release(accumulator->device, accumulator->vectors[i]);
    pthread_mutex_destroy(&accumulator->lock);
    free(accumulator->vectors);
    free(accumulator->spare);
    free(accumulator->parked);
    free(accumulator);
}

void iso_accumulator_begin(iso_accumulator *accumulator, iso_range share, int64_t leaves) {
    accumulator->share = share;
    accumulator->leaves = leaves;
    accumulator->next_leaf = share.first;
    accumulator->missing = share.end - share.first;
    accumulator->stopped = false;
    accumulator->parked_count = 0;
    accumulator->spare_count = accumulator->vector_count;
    memcpy(accumulator->spare, accumulator->vectors, (size_t)accumulator->vector_count * sizeof(float *));
}

bool iso_accumulator_claim(iso_accumulator *accumulator, int64_t *leaf, float **vector) {
    pthread_mutex_lock(&accumulator->lock);
    bool claimed = !accumulator->stopped && accumulator->next_leaf < accumulator->share.end;
    if (claimed) {
        assert(accumulator->spare_count > 0);
        *leaf = accumulator->next_leaf++;
        *vector = accumulator->spare[--accumulator->spare_count];
    }
    pthread_mutex_unlock(&accumulator->lock);
    return claimed;
}

static void park(iso_accumulator *accumulator, iso_partial partial) {
    int64_t i = accumulator->parked_count++;
    for (; i > 0 && accumulator->parked[i - 1].leaves.first > partial.leaves.first; i--)
        accumulator->parked[i] = accumulator->parked[i - 1];
    accumulator->parked[i] = partial;
}

static bool take_sibling(iso_accumulator *accumulator, iso_range subtree, iso_partial *sibling) {
    iso_range wanted = iso_tree_sibling(subtree, accumulator->leaves);
    for (int64_t i = 0; i < accumulator->parked_count; i++) {
        iso_partial *parked = &accumulator->parked[i];
        if (parked->leaves.first != wanted.first || parked->leaves.end != wanted.end)
            continue;
        *sibling = *parked;
        memmove(parked, parked + 1, (size_t)(--accumulator->parked_count - i) * sizeof *parked);
        return true;
    }
    return false;
}

void iso_accumulator_put(iso_accumulator *accumulator, int64_t leaf, float *vector) {
    iso_partial mine = {{leaf, leaf + 1}, vector}, other;
    pthread_mutex_lock(&accumulator->lock);
    accumulator->missing--;
    while (accumulator->missing > 0 && take_sibling(accumulator, mine.leaves, &other)) {
        pthread_mutex_unlock(&accumulator->lock);
        bool mine_first = mine.leaves.first < other.leaves.first;
        iso_partial left = mine_first ? mine : other, right = mine_first ? other : mine;
        accumulator->device->add(accumulator->device, vector, left.vector, right.vector,
                                 (size_t)accumulator->count);
        mine.leaves = (iso_range){left.leaves.first, right.leaves.end};
        pthread_mutex_lock(&accumulator->lock);
        accumulator->spare[accumulator->spare_count++] = other.vector;
    }
    park(accumulator, mine);
    pthread_mutex_unlock(&accumulator->lock);
}

void iso_accumulator_stop(iso_accumulator *accumulator) {
    pthread_mutex_lock(&accumulator->lock);
    accumulator->stopped = true;
    pthread_mutex_unlock(&accumulator->lock);
}

int64_t iso_accumulator_finish(iso_accumulator *accumulator, const iso_partial **partials) {
    assert(accumulator->stopped || accumulator->missing == 0);
    if (accumulator->stopped) {
        accumulator->parked_count = 0;
        for (int64_t first = accumulator->share.first; first < accumulator->share.end;) {
            iso_range subtree = iso_tree_largest(first, accumulator->share.end, accumulator->leaves);
            park(accumulator, (iso_partial){subtree, accumulator->vectors[accumulator->parked_count]});
            first = subtree.end;
        }
    }
    *partials = accumulator->parked;
    return accumulator->parked_count;
}
