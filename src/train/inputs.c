/* What went into a run: recipe.yaml and splits.csv. */
#include "train/trainer.h"

#include "core/file.h"
#include "core/memory.h"
#include "core/scalar.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    BLOCK_BYTES = 1 << 16,
    MOST_ROWS_OF_PACK = 1 << 16,
};

/* Rows are gathered into blocks. The first failure sticks, and makes later writes do nothing. */
typedef struct {
    iso_atomic_file *file;
    iso_status status;
    iso_error *error;
    size_t used;
    char block[BLOCK_BYTES];
} csv_writer;

static void flush(csv_writer *csv) {
    if (!csv->status)
        csv->status = iso_atomic_file_write(csv->file, csv->block, csv->used, csv->error);
    csv->used = 0;
}

static void put(csv_writer *csv, char letter) {
    if (csv->used == BLOCK_BYTES)
        flush(csv);
    csv->block[csv->used++] = letter;
}

/* A spreadsheet would run a field that starts like a formula, unless an apostrophe comes first. */
static void put_field(csv_writer *csv, const char *text, char end) {
    double number = 0;
    bool quoted = strpbrk(text, ",;\t\"\r\n") != NULL;
    if (quoted)
        put(csv, '"');
    if (*text && strchr("=+-@\t\r'", *text) && !iso_real_parse(text, &number))
        put(csv, '\'');
    for (; *text; text++) {
        if (*text == '"')
            put(csv, '"');
        put(csv, *text);
    }
    if (quoted)
        put(csv, '"');
    put(csv, end);
}

static void put_row(csv_writer *csv, const char *file, const char *split, const char *label) {
    put_field(csv, file, ',');
    put_field(csv, split, ',');
    put_field(csv, label, '\n');
}

/* A large pack gets one row in place of its samples'. */
static bool put_total(csv_writer *csv, const iso_data_info *info, iso_split split) {
    if (!info->packed[split] || info->samples[split] <= MOST_ROWS_OF_PACK)
        return false;
    char text[64];
    snprintf(text, sizeof text, "(%" PRId64 " packed samples)", info->samples[split]);
    put_row(csv, text, iso_split_name(split), "");
    return true;
}

iso_status iso_write_splits(const iso_data *data, const char *path, iso_error *error) {
    const iso_data_info *info = iso_data_get_info(data);
    csv_writer *csv = calloc(1, sizeof *csv);
    if (!csv)
        return iso_fail_memory(error);
    csv->error = error;
    csv->status = iso_atomic_file_open(path, &csv->file, error);
    put_row(csv, "file", "split", "label");
    for (int split = 0; split < ISO_SPLITS; split++) {
        if (put_total(csv, info, split))
            continue;
        for (int64_t index = 0; !csv->status && index < info->samples[split]; index++) {
            char name[ISO_SAMPLE_NAME_BYTES];
            iso_data_sample_name(data, split, index, name);
            int32_t label = iso_data_sample_label(data, split, index);
            put_row(csv, name, iso_split_name(split), label < 0 ? "" : info->class_names[label]);
        }
    }
    flush(csv);
    iso_status status = csv->status ? csv->status : iso_atomic_file_commit(csv->file, error);
    iso_atomic_file_close(csv->file);
    free(csv);
    return status;
}

iso_status iso_trainer_write_inputs(const iso_trainer *trainer, iso_error *error) {
    char *const *paths = trainer->folder->staged;
    char *text = iso_recipe_to_yaml(trainer->recipe);
    iso_status status =
        text ? iso_file_replace(paths[ISO_RUN_RECIPE], text, strlen(text), error) : iso_fail_memory(error);
    free(text);
    if (!status)
        status = iso_run_folder_publish(trainer->folder, ISO_RUN_RECIPE, error);
    if (!status)
        status = iso_write_splits(trainer->data, paths[ISO_RUN_SPLITS], error);
    return status ? status : iso_run_folder_publish(trainer->folder, ISO_RUN_SPLITS, error);
}
