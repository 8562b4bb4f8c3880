/* Python's changes of case. Each new character is from the user if the one that it replaces was. */
#pragma once

#include "template/string.h"

enum casing {
    CASING_LOWER,
    CASING_UPPER,
    CASING_CAPITALIZE,
    CASING_TITLE,        /* str.title: a word starts after anything that has no case */
    CASING_TITLE_FILTER, /* Jinja's: a word starts after white space, a hyphen or an opening bracket */
};

struct string casing_apply(struct sandbox *sandbox, struct string string, enum casing casing);
