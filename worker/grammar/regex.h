/* Compiles regular expressions to DFAs. JavaScript and Python disagree on what \d, \w, \s, the dot and $
 * match beyond plain ASCII, and an answer may be checked by either. */
#pragma once

#include "grammar/dfa.h"

enum regex_mode {
    REGEX_WHOLE,        /* the texts that match as a whole in both JavaScript and Python */
    REGEX_SEARCH,       /* those with a match somewhere, in both */
    REGEX_SEARCH_EITHER /* those with a match somewhere, in at least one */
};

struct dfa regex_compile(struct compilation *compilation, struct word pattern, enum regex_mode mode);

/* For our own expressions, which match as a whole. */
struct dfa regex_compile_text(struct compilation *compilation, const char *pattern);
