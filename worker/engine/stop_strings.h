/* Finds stop strings in text that arrives in pieces, and holds back what might begin one. The time taken is
 * proportional to the text times the number of strings, however long they are. */
#pragma once

#include "job/job.h"

/* What the choices of a job share. It borrows `stopping`. */
struct stop_strings {
    const struct buffer *items; /* [count] */
    size_t count;
    bool include_string;
    /* For each string, [length + 1]: the longest proper suffix of its first i bytes that also begins it. */
    uint16_t **borders;
};

/* Takes its strings from `first` up to `end`. */
void stop_strings_init(struct stop_strings *strings, const struct stopping *stopping, size_t first,
                       size_t end);
void stop_strings_free(struct stop_strings *strings);

/* How far one text has come. What is held back always begins some string, so it needs no copy. */
struct stop_search {
    const struct stop_strings *strings;
    size_t *matched; /* for each string, how many of its bytes the text ends with */
    const char *held;
    size_t held_length;
};

void stop_search_init(struct stop_search *search, const struct stop_strings *strings);
void stop_search_free(struct stop_search *search);

/* Adds `piece` to the text, and appends to `out` what is now sure to be part of the answer. Unless `armed`,
 * matches that end in this piece are passed over. Returns the string that ends first, the longest if several
 * do, or NULL. After a match the search is over. */
const struct buffer *stop_search_feed(struct stop_search *search, struct buffer *out,
                                      const struct buffer *piece, bool armed);

/* At the end of a text with no match: appends what was held back. Another text may follow. */
void stop_search_finish(struct stop_search *search, struct buffer *out);
