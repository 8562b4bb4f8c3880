/* A terminal reads a run of bytes: characters that a DFA accepts, within limits on their number, as bare
 * UTF-8 or as a JSON string. It refuses a byte as soon as no text can be finished after it. */
#pragma once

#include "grammar/dfa.h"

struct language {
    struct dfa dfa;
    int32_t min_length; /* in characters */
    int32_t max_length; /* or UNLIMITED */
};

bool language_has(const struct language *language, struct word word);

/* How many texts it has, or UNLIMITED if that many. */
int32_t language_count(struct compilation *compilation, const struct language *language);

struct terminal {
    struct language language;
    bool is_quoted;
    bool is_open;    /* any character may come anywhere, the length permitting */
    bool is_endless; /* every text can go on */
    /* [excess_rows][states] The shortest completion of at least `row` characters, less `row`. The last row
     * stands for all later ones. */
    int32_t *excess;
    int32_t excess_rows;
    size_t bytes;
};

/* A place in a terminal. A zeroed one is its start. It has no padding, since it is hashed. */
struct terminal_cursor {
    int32_t state;
    int32_t length;     /* stops growing once it cannot matter */
    int32_t partial;    /* the lowest character that the bytes so far could become */
    int16_t position;   /* within a character's UTF-8 or escape */
    int16_t is_counted; /* the character's edge is known, and `state` and `length` are past it */
};

enum terminal_step {
    TERMINAL_REFUSES,
    TERMINAL_GOES_ON,
    TERMINAL_CLOSES /* the byte was the closing quote */
};

/* Copies what it needs of `language`. NULL if no text fits. */
struct terminal *terminal_new(struct compilation *compilation, struct language language, bool is_quoted);
void terminal_free(struct terminal *terminal);

/* Also narrows `alike`, a range around `byte`, to bytes that have the same effect. */
enum terminal_step terminal_read(const struct terminal *terminal, struct terminal_cursor *cursor, int byte,
                                 struct char_range *alike);

/* Whether only the length matters. */
static inline bool terminal_takes_any_text(const struct terminal *terminal) {
    return terminal->is_open && terminal->language.dfa.state_count == 1;
}

bool terminal_is_between_characters(const struct terminal *terminal, const struct terminal_cursor *cursor);
bool terminal_has_begun(const struct terminal *terminal, const struct terminal_cursor *cursor);
bool terminal_may_go_on(const struct terminal *terminal, const struct terminal_cursor *cursor);

/* Always false for a quoted terminal, which ends with TERMINAL_CLOSES. */
bool terminal_may_end(const struct terminal *terminal, const struct terminal_cursor *cursor);

/* Of the texts over `alphabet` (no quotes, backslashes or controls) with up to `limit` characters: returns n
 * if the terminal reads all those of up to n characters and no others, and -1 if it is not so simple. */
int terminal_reach(const struct terminal *terminal, const struct terminal_cursor *cursor,
                   struct charset alphabet, int limit);

/* How many characters can come next, and one more if the text can end. */
int32_t terminal_count_ways(const struct terminal *terminal, int32_t state, int32_t length);

/* Whether few tokens can begin here: only a few characters can come next, and no space. */
bool terminal_is_narrow(const struct terminal *terminal, const struct terminal_cursor *cursor);

bool terminal_takes_any(const struct terminal *terminal, const struct terminal_cursor *cursor, int32_t first,
                        int32_t last);
