#include "core/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void iso_error_set(iso_error *error, iso_status status, const char *format, ...) {
    if (!error)
        return;
    /* An argument may point into the old message. */
    char message[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    error->status = status;
    memset(error->message, 0, sizeof error->message);
    memcpy(error->message, message, strlen(message));
}

void iso_error_prefix(iso_error *error, const char *format, ...) {
    if (!error)
        return;
    char context[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    iso_error_set(error, error->status, "%s: %s", context, error->message);
}
