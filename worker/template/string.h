/* Immutable UTF-8 strings with taint tracking: a flag for each byte says whether it came from the user. They
 * may hold NULs. */
#pragma once

#include "template/sandbox.h"

/* A zeroed string is empty. */
struct string {
    const char *bytes;
    const char *from_user; /* a flag for each byte; NULL when none is set */
    size_t length;
    struct string_store *store; /* where it may grow in place, or NULL */
};

/* For "%.*s" in a message. */
#define STRING_SHOWN(string) (int)MIN((string).length, 700), (string).length ? (string).bytes : ""

#define STRING_NOT_FOUND SIZE_MAX

enum side {
    SIDE_START = 1,
    SIDE_END = 2,
    SIDE_BOTH = SIDE_START | SIDE_END,
};

/* These two borrow their bytes. */
struct string string_of(const char *text);
struct string string_borrow(struct sandbox *sandbox, const char *bytes, size_t length, bool from_user);

/* Makes `*out` a longer string; other copies of it stay as they were. Building a string piece by piece, at
 * either end, takes linear time. */
void string_append(struct sandbox *sandbox, struct string *out, struct string piece);
void string_append_text(struct sandbox *sandbox, struct string *out, const char *text, bool from_user);
void string_append_character(struct sandbox *sandbox, struct string *out, int32_t character, bool from_user);
struct string string_repeat(struct sandbox *sandbox, struct string string, int64_t times);

/* Offsets are in bytes. */
struct string string_slice(struct string string, size_t start, size_t end);
bool string_from_user_at(struct string string, size_t at);
bool string_has_at(struct string string, size_t at, struct string part);
size_t string_find(struct sandbox *sandbox, struct string string, struct string part, size_t from);
size_t string_find_last(struct sandbox *sandbox, struct string string, struct string part);

/* Read the character after or before `*at`, and move past it. */
int32_t string_next(struct string string, size_t *at);
int32_t string_previous(struct string string, size_t *at);

size_t string_count_characters(struct sandbox *sandbox, struct string string);

/* Where character number `index` starts, or the length if there is no such character. */
size_t string_offset(struct sandbox *sandbox, struct string string, size_t index);

bool string_is(struct string string, const char *text);
int string_compare(struct sandbox *sandbox, struct string left, struct string right);

/* Removes any of `characters`, or white space if that is NULL. */
struct string string_strip(struct sandbox *sandbox, struct string string, const struct string *characters,
                           enum side sides);

/* Python's str.isspace. */
bool character_is_space(int32_t character);

enum casing {
    CASING_LOWER,
    CASING_UPPER,
    CASING_CAPITALIZE,
    CASING_TITLE,        /* str.title: a word starts after anything that has no case */
    CASING_TITLE_FILTER, /* Jinja's: a word starts after white space, a hyphen or an opening bracket */
};

/* Python's changes of case. Each new character is from the user if the one that it replaces was. */
struct string string_change_case(struct sandbox *sandbox, struct string string, enum casing casing);
