#include "tokenizer/component.h"

#include <string.h>

#include "base/memory.h"

bool component_unpack(json_t *component, struct error *error, const char *format, ...) {
    json_error_t problem;
    va_list arguments;
    va_start(arguments, format);
    int status = json_vunpack_ex(component, &problem, 0, format, arguments);
    va_end(arguments);
    return status == 0 || error_set(error, ERROR_SETUP, "%s", problem.text);
}

static bool read_component(void *target, json_t *component, const struct component_family *family,
                           struct error *error) {
    const char *name;
    if (!component_unpack(component, error, "{s:s}", "type", &name)) {
        return false;
    }
    json_t *members = json_object_get(component, family->sequence_key);
    if (strcmp(name, "Sequence") == 0) {
        for (size_t i = 0; i < json_array_size(members); i++) {
            if (!read_component(target, json_array_get(members, i), family, error)) {
                return false;
            }
        }
        return json_is_array(members) ||
               error_set(error, ERROR_SETUP, "a Sequence needs the list \"%s\"", family->sequence_key);
    }
    for (const struct component_type *type = family->types; type->name; type++) {
        if (strcmp(name, type->name) == 0) {
            return type->read(target, component, error) || error_prefix(error, "%s", name);
        }
    }
    return error_set(error, ERROR_SETUP, "the type \"%s\" is not supported", name);
}

bool component_read_all(void *target, json_t *settings, const struct component_family *family,
                        struct error *error) {
    json_t *component = json_object_get(settings, family->key);
    if (!component || json_is_null(component)) {
        return true;
    }
    return read_component(target, component, family, error) || error_prefix(error, "%s", family->key);
}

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
