/* Jansson helpers, for this module's sources only. */
#ifndef ISO_REPORT_JSON_H
#define ISO_REPORT_JSON_H

#include "report/result.h"

#include <jansson.h>
#include <math.h>

/* JSON has no NaN and no infinity. */
static inline json_t *iso_json_number(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

/* Nine digits tell any two floats apart. Takes `object`, which may be NULL. */
static inline char *iso_json_finish(json_t *object, size_t flags) {
    char *text = object ? json_dumps(object, flags | JSON_REAL_PRECISION(9)) : NULL;
    json_decref(object);
    return text;
}

/* JSON's null for a split that does not exist. */
json_t *iso_json_result(const iso_result *result);

#endif
