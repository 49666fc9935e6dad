/* Telling a folder of splits from a folder of classes. */
#include "core/memory.h"
#include "data/source.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

static const struct {
    const char *name;
    bool is_folder;
    iso_split split;
} known[] = {
    {"train", true, ISO_SPLIT_TRAIN},
    {"val", true, ISO_SPLIT_VALIDATION},
    {"valid", true, ISO_SPLIT_VALIDATION},
    {"validation", true, ISO_SPLIT_VALIDATION},
    {"test", true, ISO_SPLIT_TEST},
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
    for (const struct dirent *entry; enough_memory && (entry = readdir(listing));) {
        if (iso_folder_ignores(entry->d_name))
            continue;
        bool folder = is_folder(listing, entry);
        size_t i = 0;
        while (i < ISO_COUNT(known) &&
               (known[i].is_folder != folder || strcasecmp(known[i].name, entry->d_name) != 0))
            i++;
        if (i < ISO_COUNT(known))
            enough_memory = keep_first(&paths[known[i].split], path, entry->d_name);
        else
            other_folders |= folder;
    }
    closedir(listing);
    /* Beside car/ and plane/, a lone train/ is a class. */
    bool two_splits = paths[ISO_SPLIT_TRAIN] && (paths[ISO_SPLIT_VALIDATION] || paths[ISO_SPLIT_TEST]);
    for (int i = 0; i < ISO_SPLITS && (!enough_memory || (other_folders && !two_splits)); i++) {
        free(paths[i]);
        paths[i] = NULL;
    }
    return enough_memory ? ISO_OK : iso_fail_memory(error);
}
