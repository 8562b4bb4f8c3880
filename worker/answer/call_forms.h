/* The ways in which models write calls of tools. A run of calls is
 *
 *     opening CALL closing  separator CALL closing  ...  ending
 *
 * where a CALL is `{"name": NAME, KEY: ARGUMENTS}`, or `NAME infix ARGUMENTS`. A parser passes over white
 * space in these texts. A grammar holds a model to their newlines, and leaves it free where they have a
 * space.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    MAX_FORM_MARKERS = 5
};

struct call_form {
    const char *name;

    /* What a tokenizer may have as single tokens, special or not. The first begins the opening, and its first
     * character is nowhere else in it. */
    const char *markers[MAX_FORM_MARKERS + 1];

    const char *opening;
    const char *key;   /* NULL where the name stands outside the JSON */
    const char *infix; /* NULL where it stands inside */
    const char *closing;
    const char *separator;
    const char *ending;

    /* If set, a call needs no opening at the start of a turn, and this is what comes before a turn. */
    const char *bare_after;
    bool one_call;  /* its templates refuse a message with several */
    bool short_ids; /* its templates refuse ids but those of CALL_ID_LENGTH */
};

enum call_form_id {
    FORM_HERMES,
    FORM_LLAMA_3,
    FORM_MISTRAL_LIST,
    FORM_MISTRAL_ARGS,
    FORM_DEEPSEEK_V3,
    FORM_DEEPSEEK_V3_1,
    FORM_COUNT
};

extern const struct call_form CALL_FORMS[FORM_COUNT];
