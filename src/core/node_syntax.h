/* What the parser and the emitter share about YAML's syntax, and explanations of common slips. */
#ifndef ISO_CORE_NODE_SYNTAX_H
#define ISO_CORE_NODE_SYNTAX_H

#include "core/node.h"

/* A document's bytes, seen as code units. */
typedef struct {
    const unsigned char *bytes;
    size_t size;
    size_t unit_bytes; /* 1 for UTF-8, 2 for UTF-16 */
    bool big_endian;
    size_t mark_bytes; /* the length of the byte order mark */
} iso_source_text;

iso_source_text iso_source_text_detect(const char *text, size_t size);

/* The line, from 1, that holds the byte at `offset`. */
int iso_source_text_line(const iso_source_text *source, size_t offset);

/* A cause and remedy for libyaml's `problem` on `line`, or NULL. */
const char *iso_syntax_hint(const iso_source_text *source, int line, const char *problem);

/* What is wrong with unquoted text that a word processor has been at, or NULL. */
const char *iso_syntax_typography(const char *text);

/* Whether unquoted `text` means null. */
bool iso_syntax_is_null(const char *text);

extern const char iso_base64_digits[];

#endif
