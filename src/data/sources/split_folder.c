/* Telling a folder of splits from a folder of classes. */
#include "core/memory.h"
#include "data/sources/parts.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    SEARCHED_DEPTH = 8
};

static const struct {
    const char *name;
    bool is_folder;
    iso_split split;
} known[] = {
    {"train", true, ISO_SPLIT_TRAIN},
    {"training", true, ISO_SPLIT_TRAIN},
    {"val", true, ISO_SPLIT_VALIDATION},
    {"valid", true, ISO_SPLIT_VALIDATION},
    {"validation", true, ISO_SPLIT_VALIDATION},
    {"test", true, ISO_SPLIT_TEST},
    {"testing", true, ISO_SPLIT_TEST},
    {"train-images-idx3-ubyte", false, ISO_SPLIT_TRAIN},
    {"train-images-idx3-ubyte.gz", false, ISO_SPLIT_TRAIN},
    {"train.bin", false, ISO_SPLIT_TRAIN},
    {"test.bin", false, ISO_SPLIT_TEST},
    {"data_batch_1.bin", false, ISO_SPLIT_TRAIN},
    {"test_batch.bin", false, ISO_SPLIT_TEST},
    {"t10k-images-idx3-ubyte", false, ISO_SPLIT_TEST},
    {"t10k-images-idx3-ubyte.gz", false, ISO_SPLIT_TEST},
};

static bool is_folder(DIR *listing, const struct dirent *entry) {
    struct stat status;
    if (entry->d_type != DT_LNK && entry->d_type != DT_UNKNOWN)
        return entry->d_type == DT_DIR;
    return fstatat(dirfd(listing), entry->d_name, &status, 0) == 0 && S_ISDIR(status.st_mode);
}

/* A folder without images, such as runs/, is no class. Links and deep folders are taken to hold some. */
static bool may_hold_images(DIR *parent, const char *name, int depth) {
    int folder = openat(dirfd(parent), name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *listing = folder < 0 ? NULL : fdopendir(folder);
    bool found = !listing || depth == SEARCHED_DEPTH;
    for (const struct dirent *entry; !found && (entry = readdir(listing));)
        if (!iso_folder_ignores(entry->d_name))
            found = is_folder(listing, entry) ? may_hold_images(listing, entry->d_name, depth + 1)
                                              : iso_folder_has_image_name(entry->d_name);
    if (listing)
        closedir(listing);
    else if (folder >= 0)
        close(folder);
    return found;
}

/* Of two names for one split, the first bytewise wins, so that the order of listing plays no part. */
static bool keep_first(char **kept, const char *folder, const char *name) {
    /* CIFAR-10's training split is all the batches of its folder. */
    char *path = strcmp(name, "data_batch_1.bin") == 0 ? strdup(folder) : iso_format("%s/%s", folder, name);
    if (!path)
        return false;
    bool better = !*kept || strcmp(path, *kept) < 0;
    free(better ? *kept : path);
    if (better)
        *kept = path;
    return true;
}

iso_status iso_folder_find_splits(const char *path, char *paths[ISO_SPLITS], iso_error *error) {
    memset(paths, 0, ISO_SPLITS * sizeof(char *));
    DIR *listing = opendir(path);
    if (!listing)
        return ISO_OK; /* a file, or a fault that the source will report */
    bool enough_memory = true, other_folders = false;
    int folders[ISO_SPLITS] = {0};
    for (const struct dirent *entry; enough_memory && (entry = readdir(listing));) {
        if (iso_folder_ignores(entry->d_name))
            continue;
        bool folder = is_folder(listing, entry);
        size_t i = 0;
        while (i < ISO_COUNT(known) &&
               (known[i].is_folder != folder || strcasecmp(known[i].name, entry->d_name) != 0))
            i++;
        if (i < ISO_COUNT(known)) {
            enough_memory = keep_first(&paths[known[i].split], path, entry->d_name);
            folders[known[i].split] += folder;
        } else if (folder && !other_folders) {
            other_folders = may_hold_images(listing, entry->d_name, 0);
        }
    }
    closedir(listing);
    /* Beside car/ and plane/, a lone train/ is a class. */
    bool two_splits = paths[ISO_SPLIT_TRAIN] && (paths[ISO_SPLIT_VALIDATION] || paths[ISO_SPLIT_TEST]);
    bool are_classes = other_folders && !two_splits;
    iso_status status = enough_memory ? ISO_OK : iso_fail_memory(error);
    for (int i = 0; i < ISO_SPLITS && status == ISO_OK && !are_classes; i++)
        if (folders[i] > 1)
            status = iso_fail(
                error, ISO_ERROR_DATA,
                "%s has %d folders that could be data.%s; keep one, or name each split's folder in a recipe",
                path, folders[i], iso_split_name(i));
    for (int i = 0; i < ISO_SPLITS && (status != ISO_OK || are_classes); i++) {
        free(paths[i]);
        paths[i] = NULL;
    }
    return status;
}

bool iso_folder_is_flat(const char *path) {
    DIR *listing = opendir(path);
    if (!listing)
        return false;
    bool images = false, folders = false;
    for (const struct dirent *entry; !folders && (entry = readdir(listing));)
        if (!iso_folder_ignores(entry->d_name)) {
            folders = is_folder(listing, entry);
            images |= iso_folder_has_image_name(entry->d_name);
        }
    closedir(listing);
    return images && !folders;
}
