#include "template/string.h"

#include <ctype.h>
#include <string.h>
#include <utf8proc.h>

#include "base/memory.h"

/* `capacity` bytes, then as many flags:   | free | start ... end | free |
 * Strings are views of the written middle, which never changes. One that touches an edge of it may claim the
 * free bytes beyond. That keeps `text = text + piece` in a loop linear. */
struct string_store {
    char *start;
    char *end;
    size_t capacity;
    char data[];
};

enum {
    MIN_MARGIN_BYTES = 16
};

struct string string_of(const char *text) {
    return (struct string){.bytes = text, .length = strlen(text)};
}

struct string string_borrow(struct sandbox *sandbox, const char *bytes, size_t length, bool from_user) {
    const char *flags = from_user ? memset(sandbox_allocate(sandbox, length), 1, length) : NULL;
    return (struct string){.bytes = bytes, .from_user = flags, .length = length};
}

static void check_length(struct sandbox *sandbox, double length) {
    if (length > TEMPLATE_MAX_STRING_MIB << 20) {
        sandbox_fail(sandbox, "it makes a text of more than %d MiB", TEMPLATE_MAX_STRING_MIB);
    }
}

static void write_at(const struct string_store *store, char *at, struct string piece) {
    memcpy(at, piece.bytes, piece.length);
    if (piece.from_user) {
        memcpy(at + store->capacity, piece.from_user, piece.length);
    } else {
        memset(at + store->capacity, 0, piece.length);
    }
}

static bool has_room_after(struct string string, size_t length) {
    const struct string_store *store = string.store;
    return store && string.bytes + string.length == store->end &&
           length <= (size_t)(store->data + store->capacity - store->end);
}

static bool has_room_before(struct string string, size_t length) {
    const struct string_store *store = string.store;
    return store && string.bytes == store->start && length <= (size_t)(store->start - store->data);
}

/* Copies `string` to a store with room for it to reach `length` bytes, and margins beyond that. */
static struct string move_to_new_store(struct sandbox *sandbox, struct string string, size_t length) {
    size_t margin = MAX(length / 2, MIN_MARGIN_BYTES);
    size_t capacity = length + 2 * margin;
    struct string_store *store = sandbox_allocate(sandbox, sizeof *store + 2 * capacity);
    store->capacity = capacity;
    store->start = store->data + margin;
    store->end = store->start + string.length;
    write_at(store, store->start, string);
    return (struct string){store->start, store->start + capacity, string.length, store};
}

void string_append(struct sandbox *sandbox, struct string *out, struct string piece) {
    if (piece.length == 0) {
        return;
    }
    size_t length = out->length + piece.length;
    check_length(sandbox, (double)length);
    if (out->length == 0) {
        *out = piece;
    } else if (out->length < piece.length && has_room_before(piece, out->length)) {
        struct string_store *store = piece.store;
        store->start -= out->length;
        write_at(store, store->start, *out);
        *out = (struct string){store->start, store->start + store->capacity, length, store};
    } else {
        if (!has_room_after(*out, piece.length)) {
            *out = move_to_new_store(sandbox, *out, length);
        }
        write_at(out->store, out->store->end, piece);
        out->store->end += piece.length;
        out->length = length;
    }
}

/* For bytes that will not outlive the call. */
static void append_copy(struct sandbox *sandbox, struct string *out, const char *bytes, size_t length,
                        bool from_user) {
    if (out->length == 0) {
        bytes = sandbox_copy(sandbox, bytes, length);
        *out = string_borrow(sandbox, bytes, length, from_user);
        return;
    }
    sandbox_spend(sandbox, 1);
    string_append(sandbox, out, (struct string){.bytes = bytes, .length = length});
    if (from_user && length > 0) {
        memset(out->store->end + out->store->capacity - length, 1, length);
    }
}

void string_append_text(struct sandbox *sandbox, struct string *out, const char *text, bool from_user) {
    append_copy(sandbox, out, text, strlen(text), from_user);
}

void string_append_character(struct sandbox *sandbox, struct string *out, int32_t character, bool from_user) {
    uint8_t bytes[4];
    size_t length = utf8proc_encode_char(character, bytes);
    append_copy(sandbox, out, (const char *)bytes, length, from_user);
}

struct string string_repeat(struct sandbox *sandbox, struct string string, int64_t times) {
    if (times <= 0 || string.length == 0) {
        return string_of("");
    }
    check_length(sandbox, (double)string.length * (double)times);
    size_t length = string.length * times;
    struct string result = move_to_new_store(sandbox, string, length);
    while (result.length < length) {
        string_append(sandbox, &result, string_slice(result, 0, MIN(result.length, length - result.length)));
    }
    return result;
}

struct string string_slice(struct string string, size_t start, size_t end) {
    if (start >= end) {
        return string_of("");
    }
    const char *flags = string.from_user ? string.from_user + start : NULL;
    return (struct string){string.bytes + start, flags, end - start, string.store};
}

bool string_from_user_at(struct string string, size_t at) {
    return string.from_user && string.from_user[at];
}

bool string_has_at(struct string string, size_t at, struct string part) {
    return at <= string.length && part.length <= string.length - at &&
           (part.length == 0 || memcmp(string.bytes + at, part.bytes, part.length) == 0);
}

size_t string_find(struct sandbox *sandbox, struct string string, struct string part, size_t from) {
    if (part.length > string.length - from) {
        return STRING_NOT_FOUND;
    }
    if (part.length == 0) {
        return from;
    }
    const char *found = memmem(string.bytes + from, string.length - from, part.bytes, part.length);
    size_t at = found ? (size_t)(found - string.bytes) : STRING_NOT_FOUND;
    sandbox_spend_on_bytes(sandbox, (found ? at + part.length : string.length) - from);
    return at;
}

size_t string_find_last(struct sandbox *sandbox, struct string string, struct string part) {
    for (size_t end = string.length; end >= part.length; end--) {
        if (part.length > 0 && string.bytes[end - part.length] != part.bytes[0]) {
            sandbox_spend(sandbox, end % 8 == 0);
            continue;
        }
        sandbox_spend_on_bytes(sandbox, part.length);
        if (string_has_at(string, end - part.length, part)) {
            return end - part.length;
        }
    }
    return STRING_NOT_FOUND;
}

static bool starts_character(char byte) {
    return (byte & 0xC0) != 0x80;
}

int32_t string_next(struct string string, size_t *at) {
    const uint8_t *bytes = (const uint8_t *)string.bytes + *at;
    int32_t character = *bytes;
    utf8proc_ssize_t size = 1;
    if (character >= 0x80) {
        size = utf8proc_iterate(bytes, (utf8proc_ssize_t)(string.length - *at), &character);
    }
    *at += MAX(size, 1);
    return character;
}

int32_t string_previous(struct string string, size_t *at) {
    do {
        --*at;
    } while (*at > 0 && !starts_character(string.bytes[*at]));
    size_t start = *at;
    return string_next(string, &start);
}

size_t string_count_characters(struct sandbox *sandbox, struct string string) {
    sandbox_spend_on_bytes(sandbox, string.length);
    size_t count = 0;
    for (size_t at = 0; at < string.length; at++) {
        count += starts_character(string.bytes[at]);
    }
    return count;
}

size_t string_offset(struct sandbox *sandbox, struct string string, size_t index) {
    size_t at = 0;
    for (; at < string.length && index > 0; index--) {
        string_next(string, &at);
    }
    sandbox_spend_on_bytes(sandbox, at);
    return at;
}

bool string_is(struct string string, const char *text) {
    return string.length == strlen(text) && string_has_at(string, 0, string_of(text));
}

int string_compare(struct sandbox *sandbox, struct string left, struct string right) {
    size_t common = MIN(left.length, right.length);
    sandbox_spend_on_bytes(sandbox, common);
    int order = common > 0 ? memcmp(left.bytes, right.bytes, common) : 0;
    return order != 0 ? order : (left.length > right.length) - (left.length < right.length);
}

static bool is_stripped(struct sandbox *sandbox, struct string character, const struct string *characters) {
    if (characters) {
        return string_find(sandbox, *characters, character, 0) != STRING_NOT_FOUND;
    }
    sandbox_spend(sandbox, 1);
    size_t at = 0;
    return character_is_space(string_next(character, &at));
}

struct string string_strip(struct sandbox *sandbox, struct string string, const struct string *characters,
                           enum side sides) {
    size_t start = 0;
    size_t end = string.length;
    for (size_t next = start; (sides & SIDE_START) && start < end; start = next) {
        string_next(string, &next);
        if (!is_stripped(sandbox, string_slice(string, start, next), characters)) {
            break;
        }
    }
    for (size_t previous = end; (sides & SIDE_END) && start < end; end = previous) {
        string_previous(string, &previous);
        if (!is_stripped(sandbox, string_slice(string, previous, end), characters)) {
            break;
        }
    }
    return string_slice(string, start, end);
}

bool character_is_space(int32_t character) {
    if (character < 0x80) {
        return (character >= '\t' && character <= '\r') || (character >= 0x1C && character <= ' ');
    }
    utf8proc_category_t category = utf8proc_category(character);
    return character == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

enum {
    SHARP_S = 0xDF,
    DOTTED_CAPITAL_I = 0x130,
    CAPITAL_SIGMA = 0x3A3,
    FINAL_SIGMA = 0x3C2,
    SMALL_IOTA = 0x3B9,
    IOTA_SUBSCRIPT = 0x345,
    MAX_EXPANSION = 4,
};

enum letter_case {
    CASE_LOWER,
    CASE_UPPER,
    CASE_TITLE,
};

static bool has_case(int32_t character) {
    utf8proc_category_t category = utf8proc_category(character);
    return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

static bool is_within_word(int32_t character) {
    utf8proc_category_t category = utf8proc_category(character);
    return category == UTF8PROC_CATEGORY_MN || character == '\'' || character == '.' || character == ':';
}

/* Whether a letter comes next, reading from `at` towards `limit`. */
static bool meets_letter(struct string string, size_t at, size_t limit) {
    while (at != limit) {
        int32_t character = at < limit ? string_next(string, &at) : string_previous(string, &at);
        if (!is_within_word(character)) {
            return has_case(character);
        }
    }
    return false;
}

static enum letter_case choose_case(enum casing casing, int32_t previous, bool is_first) {
    switch (casing) {
    case CASING_UPPER:
        return CASE_UPPER;
    case CASING_CAPITALIZE:
        return is_first ? CASE_TITLE : CASE_LOWER;
    case CASING_TITLE:
        return has_case(previous) ? CASE_LOWER : CASE_TITLE;
    case CASING_TITLE_FILTER:
        if (character_is_space(previous) || (previous > 0 && previous < 0x80 && strchr("-({[<", previous))) {
            return CASE_UPPER;
        }
        return CASE_LOWER;
    default:
        return CASE_LOWER;
    }
}

/* Returns how many characters it wrote. utf8proc's mappings are one to one; where Python's give several
 * characters, as "SS" for the sharp s, they follow the character's case folding. */
static int convert(int32_t *out, int32_t character, enum letter_case wanted) {
    if (character < 0x80) {
        out[0] = wanted == CASE_LOWER ? tolower(character) : toupper(character);
        return 1;
    }
    int32_t simple = (wanted == CASE_LOWER   ? utf8proc_tolower
                      : wanted == CASE_UPPER ? utf8proc_toupper
                                             : utf8proc_totitle)(character);
    utf8proc_category_t category = utf8proc_category(character);
    bool has_title = category == UTF8PROC_CATEGORY_LT || (simple != character && character != SHARP_S);
    bool may_expand = wanted == CASE_LOWER
                          ? character == DOTTED_CAPITAL_I
                          : category != UTF8PROC_CATEGORY_LU && !(wanted == CASE_TITLE && has_title);
    int count =
        may_expand ? (int)utf8proc_decompose_char(character, out, MAX_EXPANSION, UTF8PROC_CASEFOLD, NULL) : 1;
    if (count <= 1) {
        out[0] = simple;
        return 1;
    }
    int raised = wanted == CASE_UPPER ? count : wanted == CASE_TITLE;
    if (wanted == CASE_TITLE && !has_case(out[0])) {
        raised++;
    }
    for (int i = 0; i < raised; i++) {
        out[i] = utf8proc_toupper(out[i]);
    }
    if (wanted == CASE_TITLE && out[count - 1] == SMALL_IOTA) {
        out[count - 1] = IOTA_SUBSCRIPT;
    }
    return count;
}

struct string string_change_case(struct sandbox *sandbox, struct string string, enum casing casing) {
    sandbox_spend(sandbox, string.length / 4);
    struct string out = {0};
    size_t written = 0;
    int32_t previous = ' ';
    for (size_t at = 0, next = 0; at < string.length; at = next) {
        int32_t character = string_next(string, &next);
        enum letter_case wanted = choose_case(casing, previous, at == 0);
        previous = character;
        int32_t converted[MAX_EXPANSION];
        int count = convert(converted, character, wanted);
        if (character == CAPITAL_SIGMA && wanted == CASE_LOWER && meets_letter(string, at, 0) &&
            !meets_letter(string, next, string.length)) {
            converted[0] = FINAL_SIGMA;
        }
        if (converted[0] != character) {
            string_append(sandbox, &out, string_slice(string, written, at));
            for (int i = 0; i < count; i++) {
                string_append_character(sandbox, &out, converted[i], string_from_user_at(string, at));
            }
            written = next;
        }
    }
    string_append(sandbox, &out, string_slice(string, written, string.length));
    return out;
}
