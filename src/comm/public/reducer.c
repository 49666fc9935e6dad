/* An iso_sum behind checks. Nothing is sent before the finish, so a sum that fails them is just dropped. */
#include "comm/public/call.h"
#include "comm/sum.h"
#include "core/memory.h"
#include "core/public.h"

#include <isotrain/distributed.h>

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct iso_reducer {
    iso_group *group;
    iso_reducer_options options;
    bool serves;
    iso_pool *pool;
    iso_sum *sum;
    iso_leaf_order order;
    const float *vector; /* the one being put */
};

static iso_status build(iso_reducer *reducer, iso_error *error) {
    int servers = reducer->options.servers, size = iso_group_size(reducer->group);
    if (servers < 0 || servers >= size)
        return iso_fail(error, ISO_ERROR_USAGE, "`servers` is %d, but must be from 0 to %d to leave a worker",
                        servers, size - 1);
    reducer->serves = iso_group_rank(reducer->group) >= size - servers;
    iso_status status = iso_pool_create(reducer->options.threads, &reducer->pool, error);
    iso_sum_options options = {.group = reducer->group,
                               .device = iso_device_host(),
                               .pool = reducer->pool,
                               .count = reducer->options.count,
                               .record_width = 1,
                               .max_leaves = reducer->options.max_leaves,
                               .workers = 1,
                               .servers = servers,
                               .returns_total = true};
    iso_sum_choose_pipeline(&options);
    return status ? status : iso_sum_create(&options, &reducer->sum, error);
}

iso_status iso_reducer_create(iso_group *group, const iso_reducer_options *given, iso_reducer **result,
                              iso_error *error) {
    iso_error failure;
    iso_reducer_options options;
    iso_reducer *reducer = iso_allocate(1, sizeof *reducer);
    iso_status status = iso_public_options(given, &options, sizeof options, "iso_reducer_options", &failure);
    if (!status)
        status = iso_call_check_sizes(group, options.count, &options.max_leaves, &options.threads, &failure);
    if (!status && !reducer)
        status = iso_fail_memory(&failure);
    if (!status) {
        *reducer = (iso_reducer){.group = group, .options = options};
        status = build(reducer, &failure);
    }
    status = iso_call_agree(group, status, &failure,
                            "iso_reducer_create for %" PRId64 " floats, %" PRId64 " leaves and %d servers",
                            options.count, options.max_leaves, options.servers);
    if (status)
        iso_reducer_destroy(reducer);
    else
        *result = reducer;
    return iso_call_return(status, &failure, error);
}

void iso_reducer_destroy(iso_reducer *reducer) {
    if (!reducer)
        return;
    iso_sum_destroy(reducer->sum);
    iso_pool_destroy(reducer->pool);
    free(reducer);
}

iso_status iso_reducer_begin(iso_reducer *reducer, int64_t leaves, int64_t *first, int64_t *end,
                             iso_error *error) {
    iso_leaf_order *order = &reducer->order;
    iso_status status = iso_leaf_order_begin(order, leaves, reducer->options.max_leaves);
    if (!status)
        order->left = iso_sum_begin(reducer->sum, leaves);
    *first = order->left.first;
    *end = order->left.end;
    return iso_call_return(status, &order->failure, error);
}

/* A pool's job, for its treatment of denormals. */
static void put_leaf(void *context, int team_index, iso_team *team) {
    (void)team_index, (void)team;
    const iso_reducer *reducer = context;
    int64_t leaf = 0;
    float *vector = NULL;
    if (!iso_sum_claim(reducer->sum, &leaf, &vector))
        return;
    memcpy(vector, reducer->vector, (size_t)reducer->options.count * sizeof(float));
    iso_sum_put(reducer->sum, leaf, vector, &(double){0});
}

iso_status iso_reducer_put(iso_reducer *reducer, int64_t leaf, const iso_buffer *vector, iso_error *error) {
    iso_status status = iso_leaf_order_put(&reducer->order, leaf, vector, "vector", reducer->options.count);
    if (!status) {
        reducer->vector = vector->data;
        iso_pool_run_teams(reducer->pool, 1, put_leaf, reducer);
    }
    return iso_call_return(status, &reducer->order.failure, error);
}

static iso_status add_up(iso_reducer *reducer, const iso_buffer *total, iso_error *error) {
    double record = 0;
    iso_status status = iso_sum_finish(reducer->sum, &record, NULL, error);
    if (!status && !reducer->serves)
        memcpy(total->data, iso_sum_total(reducer->sum), (size_t)reducer->options.count * sizeof(float));
    return status;
}

iso_status iso_reducer_finish(iso_reducer *reducer, const iso_buffer *total, iso_error *error) {
    iso_leaf_order *order = &reducer->order;
    iso_status status = iso_leaf_order_end(order);
    if (!status && !reducer->serves)
        status = iso_buffer_check_floats(total, "total", reducer->options.count, &order->failure);
    status = iso_call_agree(reducer->group, status, &order->failure,
                            "iso_reducer_finish of %" PRId64 " floats and %" PRId64 " leaves",
                            reducer->options.count, order->leaves);
    if (!status)
        status = add_up(reducer, total, &order->failure);
    iso_call_return(status, &order->failure, error);
    order->leaves = 0;
    order->failure.status = ISO_OK;
    return status;
}
