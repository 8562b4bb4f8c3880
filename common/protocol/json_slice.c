#include "protocol/json_slice.h"

#include <ctype.h>
#include <stdint.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/wide_json.h"

enum {
    MAX_INDEXED_MEMBERS = 1024,
    MAX_NESTED_MEMBERS = 64,
};

/* Offsets are from the start of the member's object. */
struct json_member {
    uint32_t key_at, key_length;
    uint32_t value_at, value_length, entries, values, depth;
    uint32_t nested; /* how many of the following are the index of its value */
};

struct indexer {
    struct json_member *members;
    size_t count;
    size_t capacity;
    const struct json_slice *known;
    size_t known_count;
};

struct scanner {
    const char *at;
    const char *end;
    bool is_lenient; /* takes Python's words for numbers that are not finite */
};

/* NUL at the end of the text; JSON has no raw NUL. */
static unsigned char peek(const struct scanner *scanner) {
    return scanner->at < scanner->end ? *scanner->at : '\0';
}

static bool take(struct scanner *scanner, char expected) {
    bool found = peek(scanner) == (unsigned char)expected;
    scanner->at += found;
    return found;
}

static bool take_any(struct scanner *scanner, const char *choices) {
    bool found = peek(scanner) != '\0' && strchr(choices, peek(scanner));
    scanner->at += found;
    return found;
}

static bool take_word(struct scanner *scanner, const char *word) {
    size_t length = strlen(word);
    bool found = (size_t)(scanner->end - scanner->at) >= length && memcmp(scanner->at, word, length) == 0;
    scanner->at += found ? length : 0;
    return found;
}

static bool take_digits(struct scanner *scanner) {
    const char *start = scanner->at;
    while (isdigit(peek(scanner))) {
        scanner->at++;
    }
    return scanner->at > start;
}

static void skip_space(struct scanner *scanner) {
    while (peek(scanner) <= ' ' && take_any(scanner, " \n\r\t")) {
    }
}

static bool scan_escape(struct scanner *scanner) {
    if (!take(scanner, 'u')) {
        return take_any(scanner, "n\"\\/bfrt");
    }
    for (int i = 0; i < 4; i++) {
        if (!isxdigit(peek(scanner))) {
            return false;
        }
        scanner->at++;
    }
    return true;
}

static bool scan_string(struct scanner *scanner) {
    if (!take(scanner, '"')) {
        return false;
    }
    while (peek(scanner) >= ' ') {
        char byte = *scanner->at++;
        if (byte == '"') {
            return true;
        }
        if (byte == '\\' && !scan_escape(scanner)) {
            return false;
        }
    }
    return false;
}

static bool scan_number(struct scanner *scanner) {
    take(scanner, '-');
    if (!take(scanner, '0') && !take_digits(scanner)) {
        return false;
    }
    if (take(scanner, '.') && !take_digits(scanner)) {
        return false;
    }
    if (take(scanner, 'e') || take(scanner, 'E')) {
        take_any(scanner, "+-");
        return take_digits(scanner);
    }
    return true;
}

static bool scan_scalar(struct scanner *scanner) {
    switch (peek(scanner)) {
    case '"':
        return scan_string(scanner);
    case 't':
        return take_word(scanner, "true");
    case 'f':
        return take_word(scanner, "false");
    case 'n':
        return take_word(scanner, "null");
    default:
        return (scanner->is_lenient && (take_word(scanner, "NaN") || take_word(scanner, "Infinity") ||
                                        take_word(scanner, "-Infinity"))) ||
               scan_number(scanner);
    }
}

/* Passes what comes before an entry's value: white space and, in an object, the key and its colon. */
static bool scan_to_value(struct scanner *scanner, bool in_object, struct json_slice *key) {
    skip_space(scanner);
    if (!in_object) {
        return true;
    }
    const char *start = scanner->at;
    if (!scan_string(scanner)) {
        return false;
    }
    *key = (struct json_slice){.text = start, .length = scanner->at - start, .values = 1};
    skip_space(scanner);
    bool has_colon = take(scanner, ':');
    skip_space(scanner);
    return has_colon;
}

/* After a value, passes the brackets that close. Fails unless all have closed or a comma follows. */
static bool scan_closings(struct scanner *scanner, struct buffer *closers) {
    while (closers->length > 0) {
        skip_space(scanner);
        if (!take(scanner, closers->data[closers->length - 1])) {
            return take(scanner, ',');
        }
        buffer_truncate(closers, closers->length - 1);
    }
    return true;
}

/* `closers` is the stack of brackets still owed, so that no nesting can overflow the thread's own. */
static bool scan_nested(struct scanner *scanner, struct json_slice *slice, struct buffer *closers) {
    do {
        struct json_slice key;
        bool in_object = closers->length > 0 && closers->data[closers->length - 1] == '}';
        if (!scan_to_value(scanner, in_object, &key)) {
            return false;
        }
        slice->values++;
        slice->entries += closers->length == 1;

        unsigned char first = peek(scanner);
        if (take(scanner, '{') || take(scanner, '[')) {
            unsigned char closer = first == '{' ? '}' : ']';
            buffer_append(closers, &closer, 1);
            slice->depth = MAX(slice->depth, closers->length);
            skip_space(scanner);
            if (peek(scanner) != closer) {
                continue;
            }
        } else if (!scan_scalar(scanner)) {
            return false;
        }
        if (!scan_closings(scanner, closers)) {
            return false;
        }
    } while (closers->length > 0);
    return true;
}

static bool scan_value(struct scanner *scanner, struct json_slice *slice) {
    struct buffer closers = {0};
    *slice = (struct json_slice){.text = scanner->at};
    bool valid = scan_nested(scanner, slice, &closers);
    slice->length = scanner->at - slice->text;
    buffer_free(&closers);
    return valid;
}

static bool scan_members(struct scanner *scanner, struct json_slice *object, struct indexer *indexer,
                         bool is_nested);

static bool scan_member_value(struct scanner *scanner, struct json_slice *value, struct indexer *indexer,
                              bool is_nested) {
    if (indexer->known_count > 0 && indexer->known->text == scanner->at) {
        *value = *indexer->known++;
        indexer->known_count--;
        scanner->at += value->length;
        return true;
    }
    bool is_indexed = !is_nested && peek(scanner) == '{' && indexer->count < MAX_INDEXED_MEMBERS;
    return is_indexed ? scan_members(scanner, value, indexer, true) : scan_value(scanner, value);
}

/* As scan_value for an object, whose members it adds to the index, unless they are too many. */
static bool scan_members(struct scanner *scanner, struct json_slice *object, struct indexer *indexer,
                         bool is_nested) {
    size_t limit = is_nested ? MAX_NESTED_MEMBERS : MAX_INDEXED_MEMBERS;
    size_t first = indexer->count;
    *object = (struct json_slice){.text = scanner->at++, .values = 1, .depth = 1};
    skip_space(scanner);
    for (bool has_more = peek(scanner) != '}'; has_more; has_more = take(scanner, ',')) {
        size_t slot = indexer->count++;
        indexer->members =
            memory_grow(indexer->members, &indexer->capacity, indexer->count, sizeof *indexer->members);
        struct json_slice key;
        struct json_slice value;
        if (!scan_to_value(scanner, true, &key) || !scan_member_value(scanner, &value, indexer, is_nested)) {
            return false;
        }
        indexer->members[slot] = (struct json_member){
            .key_at = key.text - object->text,
            .key_length = key.length,
            .value_at = value.text - object->text,
            .value_length = value.length,
            .entries = value.entries,
            .values = value.values,
            .depth = value.depth,
            .nested = indexer->count - slot - 1,
        };
        object->values += value.values;
        object->depth = MAX(object->depth, value.depth + 1);
        indexer->count = ++object->entries > limit ? first : indexer->count;
        skip_space(scanner);
    }
    bool is_closed = take(scanner, '}');
    object->length = scanner->at - object->text;
    return is_closed;
}

static bool scan_object(struct json_slice *object, const char *text, size_t length, bool is_lenient,
                        struct indexer *indexer, struct error *error) {
    if (length == 0) {
        return error_set(error, ERROR_INVALID_REQUEST, "it is empty");
    }
    struct scanner scanner = {text, text + length, is_lenient};
    take_word(&scanner, BYTE_ORDER_MARK);
    skip_space(&scanner);
    if (peek(&scanner) != '{') {
        return error_set(error, ERROR_INVALID_REQUEST, "it does not start with {");
    }
    bool valid = indexer ? scan_members(&scanner, object, indexer, false) : scan_value(&scanner, object);
    if (valid) {
        skip_space(&scanner);
    }
    if (scanner.at < scanner.end) {
        return error_set(error, ERROR_INVALID_REQUEST, "byte %td is unexpected", scanner.at - text + 1);
    }
    if (!valid) {
        return error_set(error, ERROR_INVALID_REQUEST, "it ends too soon");
    }
    return (indexer && indexer->known) || text_is_valid(text, length) ||
           error_set(error, ERROR_INVALID_REQUEST, "it is not valid UTF-8");
}

bool json_slice_scan_object(struct json_slice *object, const char *text, size_t length, struct error *error) {
    return scan_object(object, text, length, false, NULL, error);
}

bool json_slice_index_object(struct json_slice *object, const char *text, size_t length,
                             const struct json_slice *known, size_t known_count, struct error *error) {
    struct indexer indexer = {.known = known, .known_count = known_count};
    bool valid = scan_object(object, text, length, false, &indexer, error);
    object->index = valid && indexer.count > 0
                        ? memory_copy(indexer.members, indexer.count * sizeof *indexer.members)
                        : NULL;
    free(indexer.members);
    return valid;
}

bool json_slice_scan_lenient(struct json_slice *object, const char *text, size_t length,
                             struct error *error) {
    return scan_object(object, text, length, true, NULL, error);
}

json_type json_slice_type(const struct json_slice *slice) {
    switch (slice->text ? slice->text[0] : 'n') {
    case '{':
        return JSON_OBJECT;
    case '[':
        return JSON_ARRAY;
    case '"':
        return JSON_STRING;
    case 't':
        return JSON_TRUE;
    case 'f':
        return JSON_FALSE;
    case 'n':
        return JSON_NULL;
    default:
        return JSON_REAL;
    }
}

long double json_slice_number(const struct json_slice *number) {
    /* It lies inside an object, so something that is no digit ends it. */
    return strtold(number->text, NULL);
}

typedef json_t *loader(const char *text, size_t length, size_t flags, json_error_t *problem);

static bool append_decoded(struct buffer *out, const struct json_slice *string, loader *load) {
    if (!memchr(string->text, '\\', string->length)) {
        buffer_append(out, string->text + 1, string->length - 2);
        return true;
    }
    json_t *decoded = load(string->text, string->length, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    if (!decoded) {
        return false;
    }
    buffer_append(out, json_string_value(decoded), json_string_length(decoded));
    json_decref(decoded);
    return true;
}

void json_slice_append_text(struct buffer *out, const struct json_slice *string) {
    append_decoded(out, string, wide_json_load);
}

bool json_slice_append_string(struct buffer *out, const struct json_slice *string) {
    return append_decoded(out, string, json_loadb);
}

void json_slice_append_compact(struct buffer *out, const struct json_slice *slice) {
    struct scanner scanner = {slice->text, slice->text + slice->length};
    while (scanner.at < scanner.end) {
        const char *start = scanner.at;
        if (!scan_string(&scanner)) {
            scanner.at++;
        }
        buffer_append(out, start, scanner.at - start);
        skip_space(&scanner);
    }
}

static void next_in_index(struct json_slice_cursor *cursor) {
    const struct json_slice *object = cursor->container;
    const struct json_member *member =
        cursor->count++ > 0 ? cursor->member + 1 + cursor->member->nested : object->index;
    cursor->member = member;
    cursor->key = (struct json_slice){object->text + member->key_at, member->key_length, .values = 1};
    cursor->value = (struct json_slice){
        .text = object->text + member->value_at,
        .length = member->value_length,
        .entries = member->entries,
        .values = member->values,
        .depth = member->depth,
        .index = member->nested > 0 ? member + 1 : NULL,
    };
}

bool json_slice_next(struct json_slice_cursor *cursor) {
    const struct json_slice *container = cursor->container;
    if (cursor->count == container->entries) {
        return false;
    }
    if (container->index) {
        next_in_index(cursor);
        return true;
    }
    struct scanner scanner = {container->text + 1, container->text + container->length, .is_lenient = true};
    if (cursor->count++ > 0) {
        scanner.at = cursor->value.text + cursor->value.length;
        skip_space(&scanner);
        take(&scanner, ',');
    }
    return scan_to_value(&scanner, json_slice_type(container) == JSON_OBJECT, &cursor->key) &&
           scan_value(&scanner, &cursor->value);
}

enum {
    LONGEST_ESCAPE_BYTES = 6,
    QUOTE_BYTES = 2,
};

bool json_slice_is_word(const struct json_slice *value, const char *word) {
    size_t length = strlen(word);
    if (json_slice_type(value) != JSON_STRING || value->length < length + QUOTE_BYTES ||
        value->length > LONGEST_ESCAPE_BYTES * length + QUOTE_BYTES) {
        return false;
    }
    if (!memchr(value->text, '\\', value->length)) {
        return value->length == length + QUOTE_BYTES && memcmp(value->text + 1, word, length) == 0;
    }
    struct buffer text = {0};
    bool same = json_slice_append_string(&text, value) && text.length == length &&
                strcmp(buffer_text(&text), word) == 0;
    buffer_free(&text);
    return same;
}

struct json_slice json_slice_member(const struct json_slice *object, const char *name) {
    struct json_slice_cursor cursor = {.container = object};
    while (json_slice_type(object) == JSON_OBJECT && json_slice_next(&cursor)) {
        if (json_slice_is_word(&cursor.key, name) && json_slice_type(&cursor.value) != JSON_NULL) {
            return cursor.value;
        }
    }
    return (struct json_slice){0};
}
