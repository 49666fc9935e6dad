/* Filling an iso_error. `error` may be NULL everywhere. */
#ifndef ISO_CORE_ERROR_H
#define ISO_CORE_ERROR_H

#include <isotrain/error.h>

#define ISO_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

void iso_error_set(iso_error *error, iso_status status, const char *format, ...) ISO_PRINTF(3);

/* Puts "CONTEXT: " before the message. */
void iso_error_prefix(iso_error *error, const char *format, ...) ISO_PRINTF(2);

/* Sets the error and evaluates to `status`. A macro, so that static analysis sees the value. */
#define iso_fail(error, status, ...) (iso_error_set(error, status, __VA_ARGS__), (status))

#define iso_fail_memory(error) iso_fail(error, ISO_ERROR_MEMORY, "out of memory")

#endif
