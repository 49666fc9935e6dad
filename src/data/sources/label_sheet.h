/* A label CSV's layout: which columns hold what, where its data start, and which file a cell names. */
#ifndef ISO_DATA_SOURCES_LABEL_SHEET_H
#define ISO_DATA_SOURCES_LABEL_SHEET_H

#include "data/csv.h"
#include "data/sources/parts.h"

typedef struct {
    const iso_source_options *options;
    iso_csv csv;
    char *root;
    /* The root's images, listed only when a name is not a file as it stands; or its clips. */
    bool listed, clips;
    iso_dataset *listing;
    iso_name_index index;
    int64_t first; /* row of data; the header, if there is one, is the row before */
    int file_column, label_column, group_column; /* the last two may be -1 */
    iso_error *error;
} iso_label_sheet;

/* Reads the CSV and finds its columns. The sheet borrows `options` and `error`. Close it after a failure too.
 */
iso_status iso_label_sheet_open(const iso_source_options *options, iso_label_sheet *sheet, iso_error *error);
void iso_label_sheet_close(iso_label_sheet *sheet);

/* Writes the name of the row's file. Returns ISO_NAME_MISSING, ISO_NAME_AMBIGUOUS, or 0 or more, which for a
 * clip is its index in the listing. */
int64_t iso_label_sheet_locate(iso_label_sheet *sheet, int64_t row, char name[ISO_SAMPLE_NAME_BYTES]);

#endif
