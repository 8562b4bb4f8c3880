/* The ways in which models set their reasoning apart. An answer is
 *
 *     opening REASONING closing  boundary  text_opening TEXT text_closing  boundary  CALLS
 *
 * Most forms have only the first two. The other three, the framing, are patterns as in form_pattern.h. A form
 * with a boundary writes messages, and any of them may be reasoning. */
#pragma once

#include "answer/form_pattern.h"
#include "job/constraints.h"

struct reasoning_form {
    const char *name; /* as --reasoning-parser takes it */

    /* What a tokenizer may have as tokens; if the first, then all. */
    const char *markers[MAX_FORM_MARKERS + 1];
    const char *opening; /* in ASCII, like the closing; NULL in REASONING_NONE */
    const char *closing;
    const char *prefill; /* the opening with the white space that the model puts around it, if any */

    const char *boundary;
    const char *text_opening;
    const char *text_closing;
};

enum reasoning_form_id {
    REASONING_THINK,
    REASONING_GEMMA_4,
    REASONING_HARMONY,
    REASONING_MISTRAL,
    REASONING_MUSE,
    REASONING_SEED,
    REASONING_COHERE,
    REASONING_KIMI_K3,
    REASONING_MINIMAX_M3,
    REASONING_HUNYUAN_3,
    REASONING_INKLING,
    REASONING_SOLAR,
    REASONING_APERTUS,
    REASONING_APRIEL,
    REASONING_NONE,
    REASONING_COUNT
};

extern const struct reasoning_form REASONING_FORMS[REASONING_COUNT];

static inline const struct reasoning_form *reasoning_form_of(const struct constraints *constraints) {
    return constraints->reasoning ? constraints->reasoning : &REASONING_FORMS[REASONING_THINK];
}

static inline const char *reasoning_form_prefill(const struct reasoning_form *form) {
    return form->prefill ? form->prefill : form->opening;
}

/* The markers that a job's parsers look for, with NULL after the last. */
void constraints_list_markers(const char *markers[2 * MAX_FORM_MARKERS + 1],
                              const struct constraints *constraints);
