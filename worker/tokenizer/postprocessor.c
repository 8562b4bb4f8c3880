#include "tokenizer/postprocessor.h"

#include "tokenizer/component.h"

/* ByteLevel only adjusts offsets. */
static bool read_byte_level(void *postprocessor, json_t *component, struct error *error) {
    (void)postprocessor;
    (void)component;
    (void)error;
    return true;
}

static bool append_special(struct tokens *out, const struct vocabulary *vocabulary, json_t *component,
                           json_t *item, struct error *error) {
    const char *name;
    json_t *ids;
    if (!component_unpack(item, error, "{s:{s:s}}", "SpecialToken", "id", &name) ||
        !component_unpack(component, error, "{s:{s:{s:o}}}", "special_tokens", name, "ids", &ids)) {
        return false;
    }
    for (size_t i = 0; i < json_array_size(ids); i++) {
        json_t *id = json_array_get(ids, i);
        if (!json_is_integer(id) || !vocabulary_has(vocabulary, json_integer_value(id))) {
            return error_set(error, ERROR_SETUP, "an id of \"%s\" is not in the vocabulary", name);
        }
        tokens_push(out, json_integer_value(id));
    }
    return true;
}

static bool read_template(void *target, json_t *component, struct error *error) {
    struct postprocessor *postprocessor = target;
    if (postprocessor->before.count > 0 || postprocessor->after.count > 0) {
        return error_set(error, ERROR_SETUP, "a second template is not supported");
    }
    json_t *items = json_object_get(component, "single");
    int texts = 0;
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *item = json_array_get(items, i);
        struct tokens *side = texts == 0 ? &postprocessor->before : &postprocessor->after;
        if (json_object_get(item, "Sequence")) {
            texts++;
        } else if (!append_special(side, postprocessor->vocabulary, component, item, error)) {
            return false;
        }
    }
    return texts == 1 || error_set(error, ERROR_SETUP, "\"single\" must have the text exactly once");
}

static const struct component_type TYPES[] = {
    {"ByteLevel", read_byte_level},
    {"TemplateProcessing", read_template},
    {NULL},
};

bool postprocessor_read(struct postprocessor *postprocessor, const struct vocabulary *vocabulary,
                        json_t *settings, struct error *error) {
    static const struct component_family family = {"post_processor", "processors", TYPES};
    postprocessor->vocabulary = vocabulary;
    return component_read_all(postprocessor, settings, &family, error);
}

void postprocessor_free(struct postprocessor *postprocessor) {
    tokens_free(&postprocessor->before);
    tokens_free(&postprocessor->after);
}
