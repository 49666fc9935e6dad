#include "data/number.h"

#include "core/scalar.h"

#include <string.h>

static const char digits[] = "0123456789";

/* The length of the thousands separator at `text`, else 0. */
static size_t separator_length(const char *text, char mark) {
    static const char *const others[] = {" ",           "'", "\xc2\xa0", "\xe2\x80\xaf", "\xe2\x80\x89",
                                         "\xe2\x80\x99"};
    if (*text == (mark == '.' ? ',' : '.'))
        return 1;
    for (size_t i = 0; *text && *text != mark && i < sizeof others / sizeof *others; i++)
        if (strncmp(text, others[i], strlen(others[i])) == 0)
            return strlen(others[i]);
    return 0;
}

bool iso_number_parse(const char *text, char mark, double *value) {
    char plain[128];
    size_t used = 0;
    if (strlen(text) >= sizeof plain)
        return false;
    if (strncmp(text, "\xe2\x88\x92", 3) == 0) { /* the minus sign of typesetting */
        plain[used++] = '-';
        text += 3;
    } else if (*text == '-' || *text == '+') {
        plain[used++] = *text++;
    }
    size_t run = strspn(text, digits);
    bool may_group = run >= 1 && run <= 3 && *text != '0';
    while (run > 0) {
        memcpy(plain + used, text, run);
        used += run;
        text += run;
        size_t gap = may_group ? separator_length(text, mark) : 0;
        run = gap > 0 && strspn(text + gap, digits) == 3 ? 3 : 0;
        text += run ? gap : 0;
    }
    if (*text == mark) {
        plain[used++] = '.';
        text++;
    }
    memcpy(plain + used, text, strlen(text) + 1);
    return !strpbrk(text, ".,") && iso_real_parse(plain, value);
}
