/* The compute threads of a process, and the teams that they form. All of them flush denormals to zero
 * while they work, the calling thread included. */
#ifndef ISO_CORE_POOL_H
#define ISO_CORE_POOL_H

#include "core/error.h"

#include <stdint.h>

typedef struct iso_pool iso_pool;
typedef struct iso_team iso_team;

/* `thread` is the pool's number for the thread, from 0: an index into per-thread scratch memory. */
typedef void (*iso_task)(void *context, int64_t task, int thread);
typedef void (*iso_team_job)(void *context, int team_index, iso_team *team);

/* `threads` counts the caller, which works as thread 0. One thread drives a pool at a time. */
iso_status iso_pool_create(int threads, iso_pool **pool, iso_error *error);
void iso_pool_destroy(iso_pool *pool);
int iso_pool_threads(const iso_pool *pool);

/* Divides the threads into `teams` teams (1 to iso_pool_threads) and does, in parallel,
 *     for (int i = 0; i < teams; i++) job(context, i, team[i]);
 * The job runs on the team's leader. The other members work only inside iso_team_run. */
void iso_pool_run_teams(iso_pool *pool, int teams, iso_team_job job, void *context);

/* Called by a team's leader. Does, in parallel and in any order,
 *     for (int64_t i = 0; i < tasks; i++) task(context, i, thread); */
void iso_team_run(iso_team *team, int64_t tasks, iso_task task, void *context);
int iso_team_size(const iso_team *team);

/* iso_team_run on one team of all threads. */
void iso_pool_run(iso_pool *pool, int64_t tasks, iso_task task, void *context);

#endif
