/* A CSV that names image files, or clips' folders, and their labels. The order is a folder's, by class and
 * then bytewise, so that the order of the rows plays no part. */
#include "core/memory.h"
#include "core/scalar.h"
#include "data/csv.h"
#include "data/number.h"
#include "data/sources/parts.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum {
    PROBED_ROWS = 32,
    PROBED_COLUMNS = 256,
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
    const iso_source_options *options;
    iso_csv csv;
    char *root;
    /* The root's images, listed only when a name is not a file as it stands; or its clips. */
    bool listed, clips;
    iso_dataset *listing;
    iso_name_index index;
    int64_t first; /* row of data; the header, if there is one, is the row before */
    int file_column, label_column, group_column;
    entry *entries;
    int64_t count;
    iso_error *error;
} reading;

static bool is_file(const char *root, const char *name) {
    char path[2 * ISO_SAMPLE_NAME_BYTES];
    struct stat about;
    snprintf(path, sizeof path, "%s/%s", name[0] == '/' ? "" : root, name);
    return stat(path, &about) == 0 && S_ISREG(about.st_mode);
}

static void list_root(reading *self) {
    iso_source_options options = {.path = self->root};
    self->listed = true;
    if (iso_source_folder.open(&options, &self->listing, NULL) == ISO_OK &&
        iso_name_index_build(self->listing, &self->index, NULL) != ISO_OK)
        iso_name_index_clear(&self->index);
}

static iso_status list_clips(reading *self) {
    iso_source_options options = {.path = self->root, .schema = self->options->schema};
    iso_status status = iso_folder_of_clips(&options, &self->listing, self->error);
    return status == ISO_OK ? iso_name_index_build(self->listing, &self->index, self->error) : status;
}

/* A clip is named by its folder, or by the video from which that folder has its name. */
static int64_t locate_clip(const reading *self, char name[ISO_SAMPLE_NAME_BYTES]) {
    static const char *const videos[] = {".avi", ".mp4", ".mov", ".mkv", ".webm", ".mpg", NULL};
    for (size_t length = strlen(name); length > 0 && name[length - 1] == '/';)
        name[--length] = '\0';
    int64_t found = name[0] ? iso_name_index_find(&self->index, name, true) : ISO_NAME_MISSING;
    if (found < 0)
        return ISO_NAME_MISSING;
    char stored[ISO_SAMPLE_NAME_BYTES];
    self->listing->methods->name(self->listing, found, false, stored, sizeof stored);
    const char *ending = name + iso_name_stem(name), *stored_ending = stored + iso_name_stem(stored);
    if (strcmp(ending, stored_ending) != 0 && (*stored_ending || iso_word_find(ending, videos) < 0))
        return ISO_NAME_MISSING;
    memcpy(name, stored, strlen(stored) + 1);
    return found;
}

/* Writes the name of the cell's file. Returns 0 or more, ISO_NAME_MISSING or ISO_NAME_AMBIGUOUS. */
static int64_t locate(reading *self, const char *cell, bool may_list, char name[ISO_SAMPLE_NAME_BYTES]) {
    while (cell[0] == '.' && (cell[1] == '/' || cell[1] == '\\'))
        cell += 2;
    snprintf(name, ISO_SAMPLE_NAME_BYTES, "%s", cell);
    for (char *slash = strchr(name, '\\'); slash; slash = strchr(slash, '\\'))
        *slash = '/';
    if (self->clips)
        return locate_clip(self, name);
    if (is_file(self->root, name))
        return 0;
    if (!may_list)
        return ISO_NAME_MISSING;
    if (!self->listed)
        list_root(self);
    bool has_ending = iso_folder_has_image_name(name);
    int64_t found = iso_name_index_find(&self->index, name, has_ending);
    if (found < 0)
        return has_ending ? ISO_NAME_MISSING : found;
    char stored[ISO_SAMPLE_NAME_BYTES];
    self->listing->methods->name(self->listing, found, false, stored, sizeof stored);
    if (has_ending && !iso_word_equal(stored + iso_name_stem(stored), name + iso_name_stem(name)))
        return ISO_NAME_MISSING;
    memcpy(name, stored, strlen(stored) + 1);
    return found;
}

/* The column called `name` in one of the first `rows` rows, which `*row` receives; else -1. */
static int find_named(const iso_csv *csv, int64_t rows, const char *name, int64_t *row) {
    for (*row = 0; *row < ISO_MIN(rows, csv->count); ++*row) {
        int column = iso_csv_find(csv, *row, name);
        if (column >= 0)
            return column;
    }
    return -1;
}

/* A column by its name in the header, or by its number from 1. */
static iso_status find_column(const reading *self, int64_t rows, const char *name, int *column) {
    int64_t row = 0, number = 0;
    *column = find_named(&self->csv, rows, name, &row);
    if (iso_integer_parse(name, &number) && number >= 1 && number <= self->csv.columns)
        *column = (int)number - 1;
    if (*column >= 0)
        return ISO_OK;
    return iso_fail(self->error, ISO_ERROR_DATA,
                    "%s has no column \"%s\"; give a name from its header, or a number from 1",
                    self->csv.path, name);
}

/* How many of the first rows name a file in this column; `*first` is the first that does. */
static int count_files(reading *self, int column, bool may_list, int64_t *first) {
    int files = 0;
    for (int64_t row = ISO_MIN(self->csv.count, PROBED_ROWS) - 1; row >= 0; row--) {
        char name[ISO_SAMPLE_NAME_BYTES];
        const char *cell = iso_csv_cell(&self->csv, row, column);
        if (locate(self, cell, may_list, name) != ISO_NAME_MISSING || iso_folder_has_image_name(cell)) {
            files++;
            *first = row;
        }
    }
    return files;
}

/* Whether each of the first rows names another file. */
static bool lists_files(reading *self, int64_t first, int column) {
    for (int64_t row = first; row < ISO_MIN(self->csv.count, PROBED_ROWS); row++) {
        char name[ISO_SAMPLE_NAME_BYTES];
        const char *cell = iso_csv_cell(&self->csv, row, column);
        for (int64_t above = first; above < row; above++)
            if (strcmp(cell, iso_csv_cell(&self->csv, above, column)) == 0)
                return false;
        if (locate(self, cell, self->listed, name) == ISO_NAME_MISSING)
            return false;
    }
    return true;
}

/* An id may only number the rows, so it tells nothing beside another column that could list the files. */
static bool is_titled_file(reading *self, int64_t first, int column) {
    static const char *const titles[] = {"file",  "filename", "file_name", "path",
                                         "image", "image_id", "name",      NULL};
    const char *title = first > 0 ? iso_csv_cell(&self->csv, first - 1, column) : "";
    if (!iso_word_equal(title, "id"))
        return iso_word_find(title, titles) >= 0;
    for (int other = 0; self->csv.columns > 2 && other < ISO_MIN(self->csv.columns, PROBED_COLUMNS); other++)
        if (other != column && *iso_csv_cell(&self->csv, first - 1, other) && lists_files(self, first, other))
            return false;
    return true;
}

/* Numbered files without endings look like numbered labels, so a tie needs a title that tells. */
static iso_status find_files(reading *self) {
    int from = 0, end = ISO_MIN(self->csv.columns, PROBED_COLUMNS), best = 0;
    if (self->options->file_column) {
        iso_status status = find_column(self, PROBED_ROWS, self->options->file_column, &from);
        if (status != ISO_OK)
            return status;
        end = from + 1;
    }
    bool tied = false;
    for (int pass = 0; pass < 2 && best == 0; pass++)
        for (int column = from; column < end; column++) {
            int64_t first = 0;
            int files = count_files(self, column, pass == 1, &first);
            int score = files + (files > 0 && is_titled_file(self, first, column) ? PROBED_ROWS : 0);
            tied = score > best ? false : tied || score == best;
            if (score > best) {
                best = score;
                self->file_column = column;
                self->first = first;
            }
        }
    if (best == 0 && self->clips)
        return iso_fail(
            self->error, ISO_ERROR_DATA,
            "%s names no folder of frames in %s; if they are elsewhere, write {path: CSV, root: FOLDER}",
            self->csv.path, self->root);
    if (best == 0)
        return iso_fail(
            self->error, ISO_ERROR_DATA,
            "%s names no image in %s; if the images are elsewhere, write {path: CSV, root: FOLDER}, "
            "and for a table of numbers set data.target to {column: NAME}",
            self->csv.path, self->root);
    return tied ? iso_fail(self->error, ISO_ERROR_DATA,
                           "%s: several columns name files; choose one: {path: CSV, file_column: NAME}",
                           self->csv.path)
                : ISO_OK;
}

static iso_status find_labels(reading *self) {
    static const char *const titles[] = {"label", "class", "category", "target", "labels", "class_name"};
    const iso_source_options *options = self->options;
    const char *name = options->label_column ? options->label_column : options->schema->column;
    if (name)
        return find_column(self, self->first, name, &self->label_column);
    for (size_t i = 0; self->first > 0 && i < ISO_COUNT(titles); i++) {
        self->label_column = iso_csv_find(&self->csv, self->first - 1, titles[i]);
        if (self->label_column >= 0 && self->label_column != self->file_column)
            return ISO_OK;
    }
    int others = 0;
    const char *cell = self->csv.rows[self->first].text;
    for (int column = 0; column < self->csv.rows[self->first].cells; column++, cell = iso_csv_next(cell))
        if (*cell && column != self->file_column && column != self->group_column) {
            self->label_column = column;
            others++;
        }
    if (others == 1)
        return ISO_OK;
    return iso_csv_fail(&self->csv, self->first, self->error, "%s",
                        others ? "several columns could hold the label; choose one by its name or number: "
                                 "{path: CSV, label_column: NAME}"
                               : "the file has no label beside it; separate the two by a comma, ; or a tab");
}

/* Lists in the manner of Caffe: "cats/1.jpg 0". A name may hold spaces, so they are never guessed. */
static bool is_spaced_list(const iso_csv *csv) {
    char name[ISO_SAMPLE_NAME_BYTES];
    snprintf(name, sizeof name, "%s", csv->rows[csv->count - 1].text);
    char *space = strrchr(name, ' ');
    if (csv->columns > 1 || !space || iso_folder_has_image_name(name))
        return false;
    *space = '\0';
    return iso_folder_has_image_name(name);
}

static iso_status find_columns(reading *self) {
    const char *group_by = self->options->schema->group_by;
    if (is_spaced_list(&self->csv))
        return iso_csv_fail(
            &self->csv, self->csv.count - 1, self->error,
            "a space parts the file from its label; use commas, or add the first line \"sep= \"");
    iso_status status = find_files(self);
    if (status == ISO_OK && group_by)
        status = find_column(self, self->first, group_by, &self->group_column);
    return status == ISO_OK && self->options->needs_labels ? find_labels(self) : status;
}

static iso_status check_row(const reading *self, int64_t row) {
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
    const iso_csv *csv = &self->csv;
    self->entries = iso_allocate(csv->count, sizeof(entry));
    if (!self->entries)
        return iso_fail_memory(self->error);
    int64_t missing = 0, first_missing = 0;
    for (int64_t row = self->first; row < csv->count; row++) {
        char name[ISO_SAMPLE_NAME_BYTES];
        iso_status status = check_row(self, row);
        if (status != ISO_OK)
            return status;
        int64_t found = locate(self, iso_csv_cell(csv, row, self->file_column), true, name);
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
                        self->clips ? "folder of frames" : "file",
                        iso_csv_cell(csv, first_missing, self->file_column), self->root, missing,
                        self->count);
}

static iso_status label_entries(reading *self, labelled_files *made) {
    const char **texts = iso_allocate(self->count, sizeof *texts);
    if (!texts)
        return iso_fail_memory(self->error);
    for (int64_t i = 0; i < self->count; i++)
        texts[i] =
            self->label_column < 0 ? "" : iso_csv_cell(&self->csv, self->entries[i].row, self->label_column);
    iso_status status = iso_classes_gather(&made->base, texts, made->labels, self->error);
    free(texts);
    for (int64_t i = 0; i < self->count; i++)
        self->entries[i].label = made->labels[i];
    return status;
}

/* A row above the first file that has a known label is no title: its file is missing. Nor are measurements
 * classes. */
static iso_status check_labels(const reading *self, const iso_dataset *made) {
    const iso_schema *schema = self->options->schema;
    bool may_be_measured = schema->undecided || (!schema->column && made->classes > FEW_CLASSES);
    for (int label = 0; self->label_column >= 0 && label < made->classes; label++) {
        const char *name = made->class_names[label];
        for (int64_t row = 0; row < self->first; row++)
            if (strcmp(iso_csv_cell(&self->csv, row, self->label_column), name) == 0)
                return iso_csv_fail(&self->csv, row, self->error, "there is no image \"%s\" in %s",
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
            return iso_csv_fail(&self->csv, entries[i].row, self->error,
                                "%s is named on line %d too; keep one row for each file", entries[i].file,
                                self->csv.rows[entries[i - 1].row].line);
    qsort(entries, self->count, sizeof(entry), compare_labels);
    return ISO_OK;
}

static iso_status select_clips(const reading *self, iso_dataset **clips) {
    int64_t *indexes = iso_allocate(self->count, sizeof *indexes);
    if (!indexes)
        return iso_fail_memory(self->error);
    for (int64_t i = 0; i < self->count; i++)
        indexes[i] = self->entries[i].clip;
    return iso_view_subset(self->listing, indexes, self->count, clips, self->error);
}

static iso_status adopt_entries(const reading *self, labelled_files *made) {
    char **names = iso_allocate(self->count, sizeof *names);
    iso_status status = names ? ISO_OK : iso_fail_memory(self->error);
    for (int64_t i = 0; i < self->count && status == ISO_OK; i++) {
        names[i] = self->entries[i].file;
        made->labels[i] = self->entries[i].label;
        if (self->group_column >= 0)
            status = iso_schema_add_group(self->options->schema,
                                          iso_csv_cell(&self->csv, self->entries[i].row, self->group_column),
                                          self->error);
    }
    if (status == ISO_OK)
        status = self->clips ? select_clips(self, &made->files)
                             : iso_folder_of_files(self->root, names, self->count, &made->files, self->error);
    free(names);
    return status;
}

static iso_status read_labels(reading *self, labelled_files *made) {
    iso_status status = iso_csv_read(self->options->path, &self->csv, self->error);
    if (status == ISO_OK && self->clips)
        status = list_clips(self);
    if (status == ISO_OK)
        status = find_columns(self);
    if (status == ISO_OK)
        status = read_entries(self);
    if (status != ISO_OK)
        return status;
    made->base.count = self->count;
    made->labels = iso_allocate(self->count, sizeof(int32_t));
    status = made->labels ? label_entries(self, made) : iso_fail_memory(self->error);
    if (status == ISO_OK)
        status = check_labels(self, &made->base);
    if (status == ISO_OK)
        status = sort_entries(self);
    self->options->schema->undecided = false;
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
    reading self = {.options = options,
                    .clips = options->schema->clips.frames > 0,
                    .label_column = -1,
                    .group_column = -1,
                    .error = error};
    size_t folder_length = (size_t)(iso_path_name(options->path) - options->path);
    self.root = options->root ? strdup(options->root) : strndup(options->path, ISO_MAX(folder_length, 2) - 1);
    labelled_files *made = iso_dataset_create(&methods, sizeof *made);
    iso_status status = self.root && made ? read_labels(&self, made) : iso_fail_memory(error);
    for (int64_t i = 0; i < self.count; i++)
        free(self.entries[i].file);
    free(self.entries);
    free(self.root);
    iso_name_index_clear(&self.index);
    iso_dataset_release(self.listing);
    iso_csv_clear(&self.csv);
    return iso_source_hand_over((iso_dataset *)made, status, dataset);
}

static bool recognises(const char *path, const uint8_t *head) {
    return head && iso_csv_is_named(path);
}

const iso_source iso_source_csv = {"csv", recognises, open_csv};

bool iso_csv_names_images(const char *path) {
    iso_csv csv;
    bool found = false;
    if (iso_csv_read(path, &csv, NULL) == ISO_OK)
        for (int column = 0; column < ISO_MIN(csv.columns, PROBED_COLUMNS); column++)
            found |= iso_folder_has_image_name(iso_csv_cell(&csv, csv.count / 2, column));
    iso_csv_clear(&csv);
    return found;
}
