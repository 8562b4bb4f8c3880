#include "producer-tools/batch/prompt_template.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"

static struct prompt_part *add_part(struct prompt_template *template) {
    template->parts =
        memory_grow(template->parts, &template->capacity, template->count + 1, sizeof *template->parts);
    template->parts[template->count] = (struct prompt_part){0};
    return &template->parts[template->count++];
}

bool prompt_template_read(struct prompt_template *template, const char *text, struct error *error) {
    if (!text_is_valid(text, strlen(text))) {
        return error_set(error, ERROR_SETUP, "--template must be UTF-8 text");
    }
    struct prompt_part *part = add_part(template);
    while (*text) {
        bool is_brace = *text == '{' || *text == '}';
        if (!is_brace || text[1] == text[0]) {
            buffer_append(&part->text, text, 1);
            text += is_brace ? 2 : 1;
            continue;
        }
        size_t length = strcspn(text + 1, "{}\"");
        if (*text == '}' || length == 0 || text[1 + length] != '}') {
            return error_set(
                error, ERROR_SETUP,
                "--template has a brace that is no {column}, at \"%.20s\": write {{ or }} for it", text);
        }
        part->column = memory_copy(text + 1, length);
        part = add_part(template);
        text += length + 2;
    }
    return template->count > 1 ||
           error_set(error, ERROR_SETUP, "--template must name a column, as in 'Classify: {review}'");
}

void prompt_template_free(struct prompt_template *template) {
    for (size_t i = 0; i < template->count; i++) {
        buffer_free(&template->parts[i].text);
        free(template->parts[i].column);
    }
    free(template->parts);
}
