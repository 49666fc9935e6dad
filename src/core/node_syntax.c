#include "core/node_syntax.h"

#include "core/memory.h"
#include "core/scalar.h"

#include <string.h>

const char iso_base64_digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

iso_source_text iso_source_text_detect(const char *text, size_t size) {
    iso_source_text source = {.bytes = (const unsigned char *)text, .size = size, .unit_bytes = 1};
    if (size >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0) {
        source.mark_bytes = 3;
    } else if (size >= 2 && (memcmp(text, "\xFF\xFE", 2) == 0 || memcmp(text, "\xFE\xFF", 2) == 0)) {
        source.unit_bytes = source.mark_bytes = 2;
        source.big_endian = source.bytes[0] == 0xFE;
    } else if (size >= 2 && size % 2 == 0 && !text[0] != !text[1]) {
        source.unit_bytes = 2;
        source.big_endian = !text[0];
    }
    return source;
}

/* The code unit at a byte offset; 0 past the end. */
static unsigned unit_at(const iso_source_text *source, size_t offset) {
    if (offset + source->unit_bytes > source->size)
        return 0;
    const unsigned char *at = source->bytes + offset;
    if (source->unit_bytes == 1)
        return at[0];
    return source->big_endian ? at[0] * 256U + at[1] : at[1] * 256U + at[0];
}

int iso_source_text_line(const iso_source_text *source, size_t offset) {
    int line = 1;
    for (size_t at = source->mark_bytes; at < offset; at += source->unit_bytes)
        line += unit_at(source, at) == '\n';
    return line;
}

static bool indented_with_tab(const iso_source_text *source, int line) {
    size_t at = source->mark_bytes;
    for (; line > 1 && at < source->size; at += source->unit_bytes)
        line -= unit_at(source, at) == '\n';
    while (unit_at(source, at) == ' ' || unit_at(source, at) == '-')
        at += source->unit_bytes;
    return unit_at(source, at) == '\t';
}

const char *iso_syntax_hint(const iso_source_text *source, int line, const char *problem) {
    static const char backslash[] =
        "inside double quotes a backslash starts an escape; use / or single quotes";
    static const struct {
        const char *problem, *hint;
    } hints[] = {
        {"escape", backslash},
        {"hexdecimal", backslash},
        {"mapping values are not allowed",
         "check the indentation, and that each colon here and on the line before has a space after it"},
        {"expected ':'", "a key needs a colon and a space after it"},
        {"expected key", "check the indentation"},
        {"expected '-'", "check the indentation"},
        {"block sequence entries", "each '- item' needs a line of its own"},
        {"expected ','", "a comma or a closing bracket is missing"},
        {"unexpected end of stream", "a closing quote is missing"},
        {"cannot start any token", "put the value in quotes"},
    };
    if (indented_with_tab(source, line))
        return "this line is indented with a tab; YAML needs spaces";
    for (size_t i = 0; i < ISO_COUNT(hints); i++)
        if (strstr(problem, hints[i].problem))
            return hints[i].hint;
    return NULL;
}

static bool starts_with_any(const char *text, const char *const *prefixes) {
    for (; *prefixes; prefixes++)
        if (strncmp(text, *prefixes, strlen(*prefixes)) == 0)
            return true;
    return false;
}

const char *iso_syntax_typography(const char *text) {
    static const char *const quotes[] = {"\u2018", "\u2019", "\u201A", "\u201C", "\u201D", "\u201E", NULL};
    static const char *const dashes[] = {"\u2013", "\u2014", "\u2212", NULL};
    static const char *const spaces[] = {"\u00A0", "\u202F", "\u3000", NULL};
    if (starts_with_any(text, quotes))
        return "starts with a curly (smart) quote; use a straight \" or '";
    if (starts_with_any(text, dashes))
        return "starts with a typographic dash; use a plain -";
    if (starts_with_any(text, spaces) || strstr(text, ":\u00A0"))
        return "holds a non-breaking or wide space; use ordinary spaces";
    return NULL;
}

bool iso_syntax_is_null(const char *text) {
    return !*text || strcmp(text, "~") == 0 || iso_word_equal(text, "null");
}
