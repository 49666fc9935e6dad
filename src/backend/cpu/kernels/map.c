#include "backend/cpu/kernels/map.h"

typedef enum {
    VALUE,
    GRADIENT,
    PLAIN_GRADIENT
} reading;

ISO_INLINE vec read_any(const map_lanes *lanes, ptrdiff_t at, reading kind) {
    if (kind == PLAIN_GRADIENT)
        return vec_load(lanes->gradient + at);
    return kind == GRADIENT ? map_read_gradient(lanes, at) : map_read(lanes, at);
}

/* Channel by channel, which keeps the constants in registers. In narrow rows the last vector spills into
 * the next row, so it goes first. */
ISO_INLINE void load(const iso_cpu_map *map, const map_run *run, reading kind) {
    ptrdiff_t step = (ptrdiff_t)run->step * map->stride, row_floats = run->row_floats;
    for (int channel = map->stride - LANES; channel >= 0; channel -= LANES) {
        map_lanes lanes = map_open(map, channel, true);
        ptrdiff_t at = run->first * map->stride;
        float *row = run->rows + channel;
        for (int left = run->count; left > 0; left--, at += step, row += row_floats)
            vec_store(row, read_any(&lanes, at, kind));
    }
}

void iso_map_load(const iso_cpu_map *map, const map_run *run) {
    load(map, run, VALUE);
}

/* Without batch norm, the values need not be read. */
void iso_map_load_gradient(const iso_cpu_map *map, const map_run *run) {
    if (map->norm)
        load(map, run, GRADIENT);
    else
        load(map, run, PLAIN_GRADIENT);
}

static vec_mask lanes_below(int count) {
    vec_mask lane;
    for (int i = 0; i < LANES; i++)
        lane[i] = i;
    return lane < count;
}

/* Channel by channel, which keeps the sums in registers. */
ISO_INLINE void store(const iso_cpu_map *map, const map_run *run, float *sums, bool gradient) {
    ptrdiff_t step = (ptrdiff_t)run->step * map->stride, row_floats = run->row_floats;
    for (int channel = 0; channel < map->stride; channel += LANES) {
        map_lanes lanes = map_open(map, channel, true);
        vec_mask real = lanes_below(map->shape.channels - channel);
        ptrdiff_t at = run->first * map->stride;
        const float *row = run->rows + channel;
        for (int left = run->count; left > 0; left--, at += step, row += row_floats) {
            if (gradient)
                map_write_gradient(&lanes, at, vec_where(real, vec_load(row)));
            else
                map_write(&lanes, at, vec_where(real, vec_load(row)));
        }
        map_close(map, channel, &lanes, sums);
    }
}

void iso_map_store(const iso_cpu_map *map, const map_run *run, float *sums) {
    store(map, run, sums, false);
}

void iso_map_store_gradient(const iso_cpu_map *map, const map_run *run, float *sums) {
    store(map, run, sums, true);
}

void iso_map_store_samples(const iso_cpu_map *map, int64_t first, int count, float *dense, bool gradient) {
    int width = map->shape.width, channels = map->shape.channels;
    for (int64_t row = map_row_count(map, (int)first); row < map_row_count(map, (int)first + count); row++) {
        map_run run = {row * width, 1, width, dense, channels};
        (gradient ? iso_map_store_gradient : iso_map_store)(map, &run, map_begin_part(map, row));
        dense += (ptrdiff_t)width * channels;
    }
}

static void measure_piece(void *context, int64_t piece, int thread) {
    (void)thread;
    const iso_cpu_map *map = context;
    map_run run = map_piece(map, piece, NULL);
    float *sums = map_begin_part(map, piece);
    for (int channel = 0; channel < map->stride; channel += LANES) {
        map_lanes lanes = map_open(map, channel, true);
        for (int64_t pixel = run.first; pixel < run.first + run.count; pixel++)
            map_count(&lanes, vec_load(lanes.value + pixel * map->stride));
        map_close(map, channel, &lanes, sums);
    }
}

int64_t iso_map_measure(const iso_cpu_map *map, int samples, iso_team *team) {
    int64_t pieces = (int64_t)samples * map_cut(map).per_sample;
    iso_team_run(team, pieces, measure_piece, (void *)map);
    return pieces;
}
