/* Numbers as spreadsheets write them: 1.5, 1,5, 1,234.5, 1.234,5, 1 234, 1'234 and 1E-03. */
#ifndef ISO_DATA_NUMBER_H
#define ISO_DATA_NUMBER_H

#include <stdbool.h>

/* Reads the whole text with `mark`, '.' or ',', as the decimal mark. The other one, spaces and apostrophes
 * may group thousands. */
bool iso_number_parse(const char *text, char mark, double *value);

#endif
