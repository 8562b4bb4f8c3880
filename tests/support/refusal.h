/* Include after cmocka.h. */
#pragma once

#include <string.h>

#include "base/error.h"

/* With NULL `words`, the call must have succeeded. Otherwise it must have failed with a message that has
 * them. */
static inline void assert_outcome(bool succeeded, const struct error *error, const char *words) {
    if (succeeded ? words != NULL : !words || !strstr(error->message, words)) {
        fail_msg("expected \"%s\": %s", words ? words : "success", succeeded ? "success" : error->message);
    }
}

static inline void assert_says(const struct error *error, const char *words) {
    assert_outcome(false, error, words);
}
