#include "report/progress.h"

#include "core/memory.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum {
    BAR_CELLS_LEAST = 6,
    BAR_CELLS_MOST = 30,
    CELL_BYTES = 3
};

void iso_progress_add(iso_progress *progress, const iso_step_record *record) {
    const double decay = 0.95;
    double seconds = record->seconds - progress->last.seconds;
    progress->recent_steps = decay * progress->recent_steps + 1;
    progress->recent_samples = decay * progress->recent_samples + (double)record->samples;
    progress->recent_seconds = decay * progress->recent_seconds + seconds;
    progress->recent_loss = decay * progress->recent_loss + record->loss * (double)record->samples;
    progress->last = *record;
}

void iso_format_duration(double seconds, char *text, size_t size) {
    int whole = (int)fmin(seconds + 0.5, 1e9);
    if (whole >= 3600)
        snprintf(text, size, "%d:%02d:%02d", whole / 3600, whole / 60 % 60, whole % 60);
    else
        snprintf(text, size, "%d:%02d", whole / 60, whole % 60);
}

static void describe_pace(const iso_progress *progress, char *text, size_t size) {
    double seconds = fmax(progress->recent_seconds, 1e-9);
    double rate = progress->recent_samples / seconds;
    char left[32];
    iso_format_duration((double)(progress->steps - progress->last.step) * seconds / progress->recent_steps,
                        left, sizeof left);
    snprintf(text, size, "loss %#.4g, %.*f samples/s, %s left",
             progress->recent_loss / progress->recent_samples, rate < 100 ? 1 : 0, rate, left);
}

void iso_progress_line(const iso_progress *progress, char *text, size_t size) {
    char pace[128];
    describe_pace(progress, pace, sizeof pace);
    snprintf(text, size, "epoch %" PRId64 "/%" PRId64 ", step %" PRId64 "/%" PRId64 ", %s",
             progress->last.epoch, progress->epochs, progress->last.step, progress->steps, pace);
}

void iso_progress_bar(const iso_progress *progress, int columns, bool unicode, char *text, size_t size) {
    double done = (double)progress->last.step / (double)progress->steps;
    char place[64], pace[128], bar[BAR_CELLS_MOST * CELL_BYTES + 1];
    snprintf(place, sizeof place, "epoch %" PRId64 "/%" PRId64 " %3d%%", progress->last.epoch,
             progress->epochs, (int)(100 * done));
    describe_pace(progress, pace, sizeof pace);

    /* Room for the longest usual pace keeps the bar's length steady while the figures change. */
    int pace_columns = ISO_MAX((int)strlen(pace), 45);
    int cells = ISO_MIN(columns - 3 - (int)strlen(place) - pace_columns, BAR_CELLS_MOST);
    if (cells < BAR_CELLS_LEAST) {
        snprintf(text, ISO_MIN(size, (size_t)ISO_MAX(columns, 1)), "%s %s", place, pace);
        return;
    }
    char *end = bar;
    for (int cell = 0; cell < cells; cell++) {
        bool filled = cell < (int)(done * cells);
        end = stpcpy(end, unicode ? (filled ? "\u2588" : "\u2591") : (filled ? "#" : "."));
    }
    snprintf(text, size, "%s %s %s", place, bar, pace);
}
