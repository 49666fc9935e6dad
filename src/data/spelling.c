#include "data/spelling.h"

#include "core/scalar.h"

#include <stdlib.h>
#include <string.h>

/* For U+00C0 to U+00FF: the letter, and the combining mark as its distance from U+0300, counted from 'A'. */
static const char letters[] = "AAAAAA CEEEEIIII NOOOOO  UUUUY  aaaaaa ceeeeiiii nooooo  uuuuy y";
static const char marks[] = "ABCDIK hABCIABCI DABCDI  ABCIB  ABCDIK hABCIABCI DABCDI  ABCIB I";

char *iso_spelling_decompose(const char *text) {
    char *result = malloc(strlen(text) * 3 / 2 + 1), *to = result;
    if (!result)
        return NULL;
    for (const uint8_t *at = (const uint8_t *)text; *at; at++) {
        if (at[0] == 0xc3 && at[1] >> 6 == 2 && letters[at[1] & 63] != ' ') {
            at++;
            *to++ = letters[*at & 63];
            *to++ = '\xcc';
            *to++ = (char)(0x80 + marks[*at & 63] - 'A');
        } else {
            *to++ = (char)*at;
        }
    }
    *to = '\0';
    return result;
}

char *iso_spelling_fold(const char *text) {
    char *result = iso_spelling_decompose(text), *to = result;
    if (!result)
        return NULL;
    for (const uint8_t *at = (const uint8_t *)result; *at; at++) {
        /* U+FF01 to U+FF5E are the wide forms of '!' to '~'. */
        int wide = at[0] == 0xef && (at[1] == 0xbc || at[1] == 0xbd) && at[2]
                       ? (at[1] - 0xbc) * 64 + (at[2] & 63)
                       : 0;
        if (wide >= 1 && wide <= 94) {
            *to++ = (char)iso_ascii_lower((char)(' ' + wide));
            at += 2;
        } else {
            *to++ = (char)iso_ascii_lower((char)*at);
        }
    }
    to -= to > result && to[-1] == '.';
    *to = '\0';
    return result;
}
