/* CSV as people, Windows and spreadsheets save it: UTF-8, UTF-16 or Windows-1252; any line ending; commas,
 * semicolons, tabs or bars; a `sep=` line; quotes; spaces around cells. Rows without text are dropped. */
#ifndef ISO_DATA_CSV_H
#define ISO_DATA_CSV_H

#include "core/error.h"

#include <stdbool.h>
#include <stdint.h>

enum {
    ISO_CSV_MAX_BYTES = 1 << 30,
    ISO_CSV_MAX_COLUMNS = 1 << 16,
};

typedef struct {
    const char *text; /* its cells in UTF-8, one after the other, each ending in NUL */
    int cells;        /* up to the last that is not empty */
    int line;
} iso_csv_row;

typedef struct {
    const char *path; /* borrowed */
    char separator;
    int columns; /* of the widest row */
    int64_t count;
    iso_csv_row *rows;
    char *text;
} iso_csv;

/* The result has at least one row. It needs iso_csv_clear, on failure too. */
iso_status iso_csv_read(const char *path, iso_csv *csv, iso_error *error);
void iso_csv_clear(iso_csv *csv);

/* "" past the row's end. It walks the row, so step through a wide one with iso_csv_next. */
const char *iso_csv_cell(const iso_csv *csv, int64_t row, int column);
const char *iso_csv_next(const char *cell);

/* The column whose cell in `row` is `name`, else the one that differs only in letter case, else -1. */
int iso_csv_find(const iso_csv *csv, int64_t row, const char *name);

/* Whether the file's name ends as a CSV's does. */
bool iso_csv_is_named(const char *path);

/* Sets "PATH:LINE: message" and evaluates to ISO_ERROR_DATA. */
#define iso_csv_fail(csv, row, error, ...)                                                                   \
    (iso_error_set(error, ISO_ERROR_DATA, __VA_ARGS__),                                                      \
     iso_error_prefix(error, "%s:%d", (csv)->path, (csv)->rows[row].line), ISO_ERROR_DATA)

#endif
