/* Moves 4 x 4 tiles of a feature map into Winograd's 36 positions and back. */
#ifndef ISO_BACKEND_CPU_KERNELS_WINOGRAD_TILE_H
#define ISO_BACKEND_CPU_KERNELS_WINOGRAD_TILE_H

#include "backend/cpu/kernels/map.h"
#include "backend/cpu/kernels/winograd_math.h"

/* Tiles are numbered by sample, row and column. Tile `first + i` has its channels at
 * start[position * position_step + i * tile_step]. */
typedef struct {
    int64_t first;
    int count;
    float *start;
    ptrdiff_t position_step, tile_step;
} winograd_tiles;

#define iso_winograd_load ISO_PER_ISA(iso_winograd_load)
#define iso_winograd_spread ISO_PER_ISA(iso_winograd_spread)
#define iso_winograd_store ISO_PER_ISA(iso_winograd_store)

/* B' d B, where d is the tile and its border, of the map's value or gradient. */
void iso_winograd_load(const iso_cpu_map *map, const winograd_tiles *tiles, bool gradient);

/* A x A', where x is the tile of the map's value. */
void iso_winograd_spread(const iso_cpu_map *map, const winograd_tiles *tiles);

/* Writes A' m A as the map's value or gradient, and its sums as `part`. */
void iso_winograd_store(const iso_cpu_map *map, const winograd_tiles *tiles, bool gradient, int64_t part);

#endif
