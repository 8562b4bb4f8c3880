#include "tokenizer/metaspace.h"

#include <string.h>

#include "base/memory.h"
#include "tokenizer/component.h"

static const char *const SCHEMES[] = {
    [PREPEND_NEVER] = "never",
    [PREPEND_FIRST] = "first",
    [PREPEND_ALWAYS] = "always",
};

bool metaspace_read(struct metaspace *metaspace, json_t *component, struct error *error) {
    /* Older files have "add_prefix_space" in place of a scheme. */
    bool no_prefix = json_is_false(json_object_get(component, "add_prefix_space"));
    const char *scheme = SCHEMES[no_prefix ? PREPEND_NEVER : PREPEND_ALWAYS];
    if (!component_unpack(component, error, "{s:s, s?s}", "replacement", &metaspace->replacement,
                          "prepend_scheme", &scheme)) {
        return false;
    }
    if (metaspace->replacement[0] == '\0') {
        return error_set(error, ERROR_SETUP, "\"replacement\" is empty");
    }
    metaspace->split = !json_is_false(json_object_get(component, "split"));
    for (size_t i = 0; i < COUNT_OF(SCHEMES); i++) {
        if (strcmp(scheme, SCHEMES[i]) == 0) {
            metaspace->prepend = i;
            return true;
        }
    }
    return error_set(error, ERROR_SETUP, "the prepend_scheme \"%s\" is not supported", scheme);
}
