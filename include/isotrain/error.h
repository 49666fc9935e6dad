/* How every isotrain call reports a failure: a status, and a message for a person. */
#ifndef ISOTRAIN_ERROR_H
#define ISOTRAIN_ERROR_H

#define ISO_API __attribute__((visibility("default")))

/* A later release may add values. Any but ISO_OK means that the call did not do its work. */
typedef enum {
    ISO_OK = 0,
    ISO_ERROR_USAGE = 1,       /* a bad argument, option or recipe */
    ISO_ERROR_IO = 2,          /* a file is missing, or the system refused to read or write it */
    ISO_ERROR_DATA = 3,        /* a file's content is damaged, unsupported or past a limit */
    ISO_ERROR_MEMORY = 4,      /* memory or threads ran out */
    ISO_ERROR_NUMERIC = 5,     /* a loss or gradient is not finite */
    ISO_ERROR_COMM = 6,        /* a peer died, timed out or disagrees */
    ISO_ERROR_UNSUPPORTED = 7, /* this build or machine lacks what was asked for */
    ISO_STOPPED = 8,           /* a signal asked for a stop */
} iso_status;

/* The caller owns it, usually on the stack. A call fills it only when it fails. */
typedef struct {
    iso_status status;
    char message[1020];
} iso_error;

#endif
