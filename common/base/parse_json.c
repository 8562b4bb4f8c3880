#include "base/parse_json.h"

#include <fnmatch.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/wide_json.h"

/* Common mistakes, by a glob pattern for jansson's message. */
static const struct {
    const char *pattern;
    const char *cause;
} MISTAKES[] = {
    {"string or '}' expected near '}'", "JSON allows no comma before a closing brace"},
    {"unexpected token near ']'", "JSON allows no comma before a closing bracket"},
    {"* near '[/#]'", "JSON allows no comments"},
    {"* near '''", "JSON's strings are in double quotes"},
    {"* near 'NaN'", "JSON has no NaN"},
    {"* near 'Infinity'", "JSON has no Infinity"},
    {"unable to decode byte *", "it is not UTF-8"},
};

static const char *name_cause(json_error_t *problem) {
    for (size_t i = 0; i < COUNT_OF(MISTAKES); i++) {
        if (fnmatch(MISTAKES[i].pattern, problem->text, 0) == 0) {
            return MISTAKES[i].cause;
        }
    }
    char *quotation = strstr(problem->text, " near '");
    if (quotation) {
        *quotation = '\0';
    }
    return problem->text;
}

json_t *parse_json(const char *text, size_t length, size_t flags, struct error *error) {
    size_t start = text_bom_length(text, length);
    json_error_t problem;
    json_t *root = wide_json_load(text + start, length - start, flags, &problem);
    if (!root) {
        error_set(error, ERROR_SETUP, "line %d, column %d: %s", problem.line, problem.column,
                  name_cause(&problem));
    }
    return root;
}
