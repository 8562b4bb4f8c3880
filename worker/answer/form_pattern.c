#include "answer/form_pattern.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"
#include "protocol/tool_calls.h"

static enum pattern_match match_choices(const char *pattern, const char *seen, size_t length) {
    enum pattern_match best = PATTERN_NONE;
    for (; *pattern != *FORM_END; pattern += 1 + strcspn(pattern + 1, FORM_OR FORM_END)) {
        enum pattern_match match = pattern_match(pattern + 1, seen, length);
        best = MAX(best, match);
    }
    return best;
}

/* In every pattern, what follows a word is no part of one. */
static size_t measure_word(const char *seen, size_t length) {
    size_t size = 0;
    while (size < MIN(length, MAX_TOOL_NAME_BYTES) && seen[size] &&
           strchr(TOOL_NAME_CHARACTERS, seen[size])) {
        size++;
    }
    return size;
}

enum pattern_match pattern_match(const char *pattern, const char *seen, size_t length) {
    if (!pattern) {
        return PATTERN_NONE;
    }
    size_t at = 0;
    for (; *pattern; pattern++) {
        if (*pattern == *FORM_BEGIN) {
            return match_choices(pattern, seen + at, length - at);
        }
        pattern += *pattern == *FORM_OR ? strcspn(pattern, FORM_END) : 0;
        if (isspace((unsigned char)*pattern) || *pattern == *FORM_SPACE || *pattern == *FORM_END) {
            continue;
        }
        if (at == length) {
            return PATTERN_PART;
        }
        bool is_word = *pattern == *FORM_ID || *pattern == *FORM_NUMBER || *pattern == *FORM_NAME;
        size_t size = is_word ? measure_word(seen + at, length - at) : seen[at] == *pattern;
        if (size == 0) {
            return PATTERN_NONE;
        }
        at += size;
    }
    return at == length ? PATTERN_WHOLE : PATTERN_NONE;
}

void pattern_write(struct buffer *out, const char *pattern) {
    for (; *pattern; pattern++) {
        pattern += *pattern == *FORM_OR ? strcspn(pattern, FORM_END) : 0;
        buffer_append(out, pattern, (unsigned char)*pattern > *FORM_END);
        buffer_append_text(out, *pattern == *FORM_NAME ? "tool_call_name" : "");
        buffer_append_text(out, *pattern == *FORM_ID || *pattern == *FORM_NUMBER ? "0" : "");
    }
}
