/* A CSV that names image files, or clips' folders, and their labels. The order is a folder's, by class and
 * then bytewise, so that the order of the rows plays no part. */
#include "core/memory.h"
#include "core/scalar.h"
#include "data/number.h"
#include "data/sources/label_sheet.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    FEW_CLASSES = 20, /* so few fractions may be grades */
};

typedef struct {
    iso_dataset base;
    iso_dataset *files;
    int32_t *labels;
} labelled_files;

typedef struct {
    char *file;
    int64_t row;
    int64_t clip; /* its index in the listing */
    int32_t label;
} entry;

typedef struct {
    iso_label_sheet sheet;
    entry *entries;
    int64_t count;
    iso_error *error;
} reading;

static iso_status check_row(const iso_label_sheet *self, int64_t row) {
    const iso_csv *csv = &self->csv;
    int width = ISO_MAX(csv->rows[self->first].cells, csv->rows[ISO_MAX(self->first - 1, 0)].cells);
    if (csv->rows[row].cells > width)
        return iso_csv_fail(csv, row, self->error,
                            "the row has %d cells, and the first has %d; put quotes around a cell that holds "
                            "the separator",
                            csv->rows[row].cells, width);
    const int columns[] = {self->file_column, self->label_column, self->group_column};
    static const char *const meanings[] = {"file", "label", "group"};
    for (int i = 0; i < 3; i++)
        if (columns[i] >= 0 && !*iso_csv_cell(csv, row, columns[i]))
            return iso_csv_fail(csv, row, self->error, "the %s is missing; fill it in, or remove the row",
                                meanings[i]);
    return ISO_OK;
}

static iso_status read_entries(reading *self) {
    const iso_csv *csv = &self->sheet.csv;
    self->entries = iso_allocate(csv->count, sizeof(entry));
    if (!self->entries)
        return iso_fail_memory(self->error);
    int64_t missing = 0, first_missing = 0;
    for (int64_t row = self->sheet.first; row < csv->count; row++) {
        char name[ISO_SAMPLE_NAME_BYTES];
        iso_status status = check_row(&self->sheet, row);
        if (status != ISO_OK)
            return status;
        int64_t found = iso_label_sheet_locate(&self->sheet, row, name);
        if (found == ISO_NAME_AMBIGUOUS)
            return iso_csv_fail(csv, row, self->error, "several images are called %s; add the ending", name);
        if (found == ISO_NAME_MISSING && missing++ == 0)
            first_missing = row;
        self->entries[self->count] = (entry){strdup(name), row, found, 0};
        if (!self->entries[self->count++].file)
            return iso_fail_memory(self->error);
    }
    if (missing == 0)
        return ISO_OK;
    return iso_csv_fail(csv, first_missing, self->error,
                        "there is no %s \"%s\" in %s (%" PRId64 " of %" PRId64 " rows name none); mend the "
                        "rows, or name the images' folder: {path: CSV, root: FOLDER}",
                        self->sheet.clips ? "folder of frames" : "file",
                        iso_csv_cell(csv, first_missing, self->sheet.file_column), self->sheet.root, missing,
                        self->count);
}

static iso_status label_entries(reading *self, labelled_files *made) {
    const char **texts = iso_allocate(self->count, sizeof *texts);
    if (!texts)
        return iso_fail_memory(self->error);
    for (int64_t i = 0; i < self->count; i++)
        texts[i] = self->sheet.label_column < 0
                       ? ""
                       : iso_csv_cell(&self->sheet.csv, self->entries[i].row, self->sheet.label_column);
    iso_status status = iso_classes_gather(&made->base, texts, made->labels, self->error);
    free(texts);
    for (int64_t i = 0; i < self->count; i++)
        self->entries[i].label = made->labels[i];
    return status;
}

/* A row above the first file that has a known label is no title: its file is missing. Nor are measurements
 * classes. */
static iso_status check_labels(const iso_label_sheet *self, const iso_dataset *made) {
    const iso_schema *schema = self->options->schema;
    bool may_be_measured = schema->undecided || (!schema->column && made->classes > FEW_CLASSES);
    for (int label = 0; self->label_column >= 0 && label < made->classes; label++) {
        const char *name = made->class_names[label];
        for (int64_t row = 0; row < self->first; row++)
            if (strcmp(iso_csv_cell(&self->csv, row, self->label_column), name) == 0)
                return iso_csv_fail(&self->csv, row, self->error, "there is no %s \"%s\" in %s",
                                    self->clips ? "folder of frames" : "image",
                                    iso_csv_cell(&self->csv, row, self->file_column), self->root);
        double value = 0;
        int64_t whole = 0;
        if (may_be_measured && iso_number_parse(name, '.', &value) && !iso_integer_parse(name, &whole))
            return iso_fail(
                self->error, ISO_ERROR_DATA,
                "%s has the label %s, and images take only classes; if it is one, set data.target to "
                "{column: NAME, as: classes}",
                self->csv.path, name);
    }
    return ISO_OK;
}

static int compare_files(const void *a, const void *b) {
    const entry *first = a, *second = b;
    int order = strcmp(first->file, second->file);
    return order ? order : (first->row > second->row) - (first->row < second->row);
}

static int compare_labels(const void *a, const void *b) {
    int32_t first = ((const entry *)a)->label, second = ((const entry *)b)->label;
    return first != second ? first - second : compare_files(a, b);
}

static iso_status sort_entries(reading *self) {
    entry *entries = self->entries;
    qsort(entries, self->count, sizeof(entry), compare_files);
    for (int64_t i = 1; i < self->count; i++)
        if (strcmp(entries[i - 1].file, entries[i].file) == 0)
            return iso_csv_fail(&self->sheet.csv, entries[i].row, self->error,
                                "%s is named on line %d too; keep one row for each file", entries[i].file,
                                self->sheet.csv.rows[entries[i - 1].row].line);
    qsort(entries, self->count, sizeof(entry), compare_labels);
    return ISO_OK;
}

static iso_status select_clips(const reading *self, iso_dataset **clips) {
    int64_t *indexes = iso_allocate(self->count, sizeof *indexes);
    if (!indexes)
        return iso_fail_memory(self->error);
    for (int64_t i = 0; i < self->count; i++)
        indexes[i] = self->entries[i].clip;
    return iso_view_subset(self->sheet.listing, indexes, self->count, clips, self->error);
}

static iso_status adopt_entries(const reading *self, labelled_files *made) {
    char **names = iso_allocate(self->count, sizeof *names);
    iso_status status = names ? ISO_OK : iso_fail_memory(self->error);
    for (int64_t i = 0; i < self->count && status == ISO_OK; i++) {
        names[i] = self->entries[i].file;
        made->labels[i] = self->entries[i].label;
        if (self->sheet.group_column >= 0)
            status = iso_schema_add_group(
                self->sheet.options->schema,
                iso_csv_cell(&self->sheet.csv, self->entries[i].row, self->sheet.group_column), self->error);
    }
    if (status == ISO_OK)
        status = self->sheet.clips
                     ? select_clips(self, &made->files)
                     : iso_folder_of_files(self->sheet.root, names, self->count, &made->files, self->error);
    free(names);
    return status;
}

static iso_status read_labels(reading *self, labelled_files *made) {
    iso_status status = read_entries(self);
    if (status != ISO_OK)
        return status;
    made->base.count = self->count;
    made->labels = iso_allocate(self->count, sizeof(int32_t));
    status = made->labels ? label_entries(self, made) : iso_fail_memory(self->error);
    if (status == ISO_OK)
        status = check_labels(&self->sheet, &made->base);
    if (status == ISO_OK)
        status = sort_entries(self);
    self->sheet.options->schema->undecided = false;
    return status == ISO_OK ? adopt_entries(self, made) : status;
}

static iso_status read_sample(const iso_dataset *base, int64_t index, size_t most_bytes, iso_scratch *scratch,
                              iso_record *record, iso_error *error) {
    const iso_dataset *files = ((const labelled_files *)base)->files;
    return files->methods->read(files, index, most_bytes, scratch, record, error);
}

static int32_t label_sample(const iso_dataset *base, int64_t index) {
    return ((const labelled_files *)base)->labels[index];
}

static void name_sample(const iso_dataset *base, int64_t index, bool whole_path, char *name, size_t size) {
    const iso_dataset *files = ((const labelled_files *)base)->files;
    files->methods->name(files, index, whole_path, name, size);
}

static void clear(iso_dataset *base) {
    labelled_files *self = (labelled_files *)base;
    iso_dataset_release(self->files);
    free(self->labels);
}

static iso_status open_csv(const iso_source_options *options, iso_dataset **dataset, iso_error *error) {
    static const iso_dataset_methods methods = {
        .read = read_sample, .label = label_sample, .name = name_sample, .clear = clear};
    reading self = {.error = error};
    labelled_files *made = iso_dataset_create(&methods, sizeof *made);
    iso_status status = made ? iso_label_sheet_open(options, &self.sheet, error) : iso_fail_memory(error);
    if (status == ISO_OK)
        status = read_labels(&self, made);
    for (int64_t i = 0; i < self.count; i++)
        free(self.entries[i].file);
    free(self.entries);
    iso_label_sheet_close(&self.sheet);
    return iso_source_hand_over((iso_dataset *)made, status, dataset);
}

static bool recognises(const char *path, const uint8_t *head) {
    return head && iso_csv_is_named(path);
}

const iso_source iso_source_csv = {"csv", recognises, open_csv};
