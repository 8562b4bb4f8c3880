#include "producer-tools/batch/columns.h"

#include <stdint.h>
#include <string.h>

#include "base/text.h"

enum {
    MAX_COMPARED_BYTES = 256
};

bool columns_report_missing(const char *wanted, const json_t *names, struct error *error) {
    const char *nearest = NULL;
    size_t least = SIZE_MAX;
    for (size_t i = 0; i < json_array_size(names); i++) {
        const json_t *name = json_array_get(names, i);
        if (json_string_length(name) == 0 || json_string_length(name) > MAX_COMPARED_BYTES) {
            continue;
        }
        size_t distance = text_edit_distance(wanted, json_string_value(name));
        if (distance < least) {
            nearest = json_string_value(name);
            least = distance;
        }
    }
    if (least == 0) {
        return error_set(error, ERROR_INVALID_REQUEST, "there is no value for \"%s\"", wanted);
    }
    const char *last_step = strrchr(wanted, '.') ? strrchr(wanted, '.') + 1 : wanted;
    if (!nearest || least > strlen(last_step) / 2 + 1) {
        return error_set(error, ERROR_INVALID_REQUEST, "there is no column \"%s\", nor one like it", wanted);
    }
    return error_set(error, ERROR_INVALID_REQUEST, "there is no column \"%s\"; did you mean \"%s\"?", wanted,
                     nearest);
}
