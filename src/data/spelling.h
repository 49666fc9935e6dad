/* One name in several spellings. macOS stores an accent apart from its letter, where others join the two. */
#ifndef ISO_DATA_SPELLING_H
#define ISO_DATA_SPELLING_H

/* Each returns a new string, or NULL when memory runs out. */

/* With the accented letters of Latin-1 taken apart, as Unicode's NFD has them. */
char *iso_spelling_decompose(const char *text);

/* The same, without differences of ASCII case, of full-width forms, or in a last full stop. */
char *iso_spelling_fold(const char *text);

#endif
