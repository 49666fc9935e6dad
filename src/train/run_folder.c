#include "train/run_folder.h"

#include "core/file.h"
#include "core/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *const file_names[ISO_RUN_FILES] = {
    [ISO_RUN_MODEL] = "model.safetensors", [ISO_RUN_SUMMARY] = "summary.json",
    [ISO_RUN_METRICS] = "metrics.jsonl",   [ISO_RUN_RECIPE] = "recipe.yaml",
    [ISO_RUN_SPLITS] = "splits.csv",
};

char *iso_run_file_path(const char *folder, iso_run_file file) {
    size_t length = strlen(folder);
    return iso_format("%s%s%s", folder, length && folder[length - 1] == '/' ? "" : "/", file_names[file]);
}

char *iso_run_folder_default(const char *recipe_path) {
    struct stat facts;
    bool is_folder = stat(recipe_path, &facts) == 0 && S_ISDIR(facts.st_mode);
    /* A folder may be given as "photos/" or ".". */
    char *real = is_folder ? realpath(recipe_path, NULL) : NULL;
    const char *path = real ? real : recipe_path, *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    const char *dot = is_folder ? NULL : strrchr(name, '.');
    char *folder =
        iso_format("runs/%.*s", (int)(dot && dot != name ? (size_t)(dot - name) : strlen(name)), name);
    free(real);
    return folder;
}

/* The system releases the lock when the process ends, however it ends. Some cluster file systems have
 * no locks at all, which is no reason to refuse to train there. */
static iso_status lock(iso_run_folder *folder, const char *path, iso_error *error) {
    char *lock_path = iso_format("%s/.lock", path);
    if (!lock_path)
        return iso_fail_memory(error);
    iso_status status = ISO_OK;
    folder->lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (folder->lock < 0)
        status = iso_fail(error, ISO_ERROR_IO, "cannot write in %s: %s; choose another folder with --out",
                          path, strerror(errno));
    else if (flock(folder->lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        status = iso_fail(error, ISO_ERROR_IO,
                          "another job is using %s; wait for it, or choose another folder with --out", path);
    free(lock_path);
    return status;
}

static bool holds(const iso_run_folder *folder, iso_run_file file) {
    struct stat facts;
    return lstat(folder->paths[file], &facts) == 0;
}

/* Makes the first of PATH.old-1, PATH.old-2, ... that does not exist. */
static iso_status create_sibling(const char *path, char **sibling, iso_error *error) {
    char *real = realpath(path, NULL);
    if (!real)
        return iso_fail(error, ISO_ERROR_IO, "cannot resolve %s: %s", path, strerror(errno));
    iso_status status = ISO_OK;
    for (int number = 1; !status; number++) {
        free(*sibling);
        *sibling = iso_format("%s.old-%d", real, number);
        if (!*sibling)
            status = iso_fail_memory(error);
        else if (mkdir(*sibling, 0777) == 0)
            break;
        else if (errno != EEXIST)
            status = iso_fail(error, ISO_ERROR_IO, "cannot create %s: %s", *sibling, strerror(errno));
    }
    free(real);
    return status;
}

/* Only the run's own files move, since the folder may be one that holds other things too. */
static iso_status move_aside(iso_run_folder *folder, const char *path, iso_error *error) {
    iso_status status = create_sibling(path, &folder->moved_to, error);
    for (int file = 0; !status && file < ISO_RUN_FILES; file++) {
        char *to = iso_run_file_path(folder->moved_to, file);
        if (!to)
            status = iso_fail_memory(error);
        else if (rename(folder->paths[file], to) != 0 && errno != ENOENT)
            status = iso_fail(error, ISO_ERROR_IO, "cannot move %s to %s: %s", folder->paths[file], to,
                              strerror(errno));
        free(to);
    }
    return status;
}

static iso_status make_room(iso_run_folder *folder, const char *path, bool fresh, iso_error *error) {
    int first = 0;
    while (first < ISO_RUN_FILES && !holds(folder, first))
        first++;
    if (first == ISO_RUN_FILES)
        return ISO_OK;
    bool abandoned = first == ISO_RUN_METRICS;
    if (!fresh && !abandoned)
        return iso_fail(error, ISO_ERROR_USAGE,
                        "%s already holds a run's %s; add --fresh to move that run aside, or choose another "
                        "folder with --out",
                        path, file_names[first]);
    return move_aside(folder, path, error);
}

iso_status iso_run_folder_claim(const char *path, bool fresh, iso_run_folder **folder, iso_error *error) {
    iso_run_folder *claimed = *folder = calloc(1, sizeof *claimed);
    if (!claimed)
        return iso_fail_memory(error);
    claimed->lock = -1;
    iso_status status = iso_folder_create(path, error);
    for (int file = 0; !status && file < ISO_RUN_FILES; file++) {
        claimed->paths[file] = iso_run_file_path(path, file);
        if (!claimed->paths[file])
            status = iso_fail_memory(error);
    }
    if (!status)
        status = lock(claimed, path, error);
    if (!status)
        status = make_room(claimed, path, fresh, error);
    if (status) {
        iso_run_folder_close(claimed);
        *folder = NULL;
    }
    return status;
}

void iso_run_folder_close(iso_run_folder *folder) {
    if (!folder)
        return;
    if (folder->lock >= 0)
        close(folder->lock);
    for (int file = 0; file < ISO_RUN_FILES; file++)
        free(folder->paths[file]);
    free(folder->moved_to);
    free(folder);
}
