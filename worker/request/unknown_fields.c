#include "request/unknown_fields.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "protocol/job_body.h"

enum {
    MAX_NEUTRAL_BYTES = 1024, /* with room for any indentation */
    MAX_TYPO_EDITS = 2,
    LETTERS_PER_EDIT = 4,
};

static bool is_neutral(const struct ignored_field *field, const struct json_slice *value) {
    const size_t flags = JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL;
    json_t *given =
        value->length <= MAX_NEUTRAL_BYTES ? json_loadb(value->text, value->length, flags, NULL) : NULL;
    bool found = false;
    for (size_t i = 0; i < COUNT_OF(field->neutral) && field->neutral[i]; i++) {
        json_t *neutral = json_loads(field->neutral[i], flags, NULL);
        found |= json_equal(given, neutral);
        json_decref(neutral);
    }
    json_decref(given);
    return found;
}

static bool refuse(const struct ignored_field *field, struct error *error) {
    struct buffer choices = {0};
    for (size_t i = 0; i < COUNT_OF(field->neutral) && field->neutral[i]; i++) {
        buffer_format(&choices, "%s%s", i > 0 ? " or " : "", field->neutral[i]);
    }
    error_set(error, ERROR_INVALID_REQUEST, "%s is not supported, except as %s", field->name, choices.data);
    buffer_free(&choices);
    return false;
}

/* NULL unless some name is close enough to be what was meant. */
static const char *nearest_name(const char *name) {
    const char *nearest = NULL;
    size_t least = MIN(MAX_TYPO_EDITS, strlen(name) / LETTERS_PER_EDIT) + 1;
    for (size_t i = 0; i < FIELD_COUNT + IGNORED_FIELD_COUNT; i++) {
        const char *known = i < FIELD_COUNT ? JOB_FIELDS[i].name : IGNORED_FIELDS[i - FIELD_COUNT].name;
        size_t distance = text_edit_distance(name, known);
        if (distance < least) {
            least = distance;
            nearest = known;
        }
    }
    return nearest;
}

static void warn_of_unknown(struct warnings *warnings, const char *name) {
    if (warnings->count == MAX_WARNINGS) {
        free(warnings->lines[MAX_WARNINGS - 1]);
        warnings->lines[MAX_WARNINGS - 1] = memory_copy_text("further unknown fields were ignored");
        return;
    }
    const char *nearest = nearest_name(name);
    warnings->lines[warnings->count++] =
        nearest ? memory_format("the unknown field \"%s\" was ignored; did you mean \"%s\"?", name, nearest)
                : memory_format("the unknown field \"%s\" was ignored", name);
}

bool unknown_fields_check(void *context, const char *name, const struct json_slice *value,
                          struct error *error) {
    if (members_is_group(name)) {
        return error_set(error, ERROR_INVALID_REQUEST, "%s must be an object at the top level of the job",
                         name);
    }
    for (size_t i = 0; i < IGNORED_FIELD_COUNT; i++) {
        const struct ignored_field *field = &IGNORED_FIELDS[i];
        if (strcmp(name, field->name) == 0) {
            return !field->neutral[0] || is_neutral(field, value) || refuse(field, error);
        }
    }
    warn_of_unknown(context, name);
    return true;
}

void warnings_add(struct warnings *warnings, char *line) {
    if (warnings->count == MAX_WARNINGS) {
        free(warnings->lines[0]);
    } else {
        memmove(warnings->lines + 1, warnings->lines, warnings->count++ * sizeof *warnings->lines);
    }
    warnings->lines[0] = line;
}

void warnings_free(struct warnings *warnings) {
    while (warnings->count > 0) {
        free(warnings->lines[--warnings->count]);
    }
}
