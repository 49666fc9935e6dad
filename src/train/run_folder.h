/* The folder that a run writes to. One process of a job owns it. */
#ifndef ISO_TRAIN_RUN_FOLDER_H
#define ISO_TRAIN_RUN_FOLDER_H

#include "core/error.h"

#include <stdbool.h>

typedef enum {
    ISO_RUN_MODEL,
    ISO_RUN_SUMMARY,
    ISO_RUN_METRICS,
    ISO_RUN_RECIPE,
    ISO_RUN_SPLITS,
    ISO_RUN_FILES,
} iso_run_file;

typedef struct {
    char *paths[ISO_RUN_FILES];
    char *moved_to; /* where an earlier run went, else NULL */
    int lock;
} iso_run_folder;

/* Creates and locks the folder. An earlier run in it is moved aside if `fresh` is set or if it never
 * saved a model, and is otherwise an error. Closing releases the lock. */
iso_status iso_run_folder_claim(const char *path, bool fresh, iso_run_folder **folder, iso_error *error);
void iso_run_folder_close(iso_run_folder *folder);

/* These return a new string, or NULL when memory runs out. */
char *iso_run_file_path(const char *folder, iso_run_file file);
char *iso_run_folder_default(const char *recipe_path); /* runs/<name of the recipe> */

#endif
