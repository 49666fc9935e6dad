/* Launching a job again and again, on the hosts that are left, until it ends by its own decision. */
#ifndef ISO_CLI_SUPERVISE_H
#define ISO_CLI_SUPERVISE_H

#include "cli/launch.h"

typedef struct {
    iso_launch_options launch; /* of the first attempt, without `health` */
    double timeout_seconds;
    int restarts; /* in a row, without a new checkpoint */
} iso_supervision;

/* As iso_launch. The processes find TOKEN:ATTEMPT in ISOTRAIN_LAUNCH, by which a later attempt takes the
 * run folder from an earlier one. */
iso_status iso_supervise(const iso_supervision *supervision, char *const *argv, int *exit_status,
                         iso_error *error);

#endif
