/* A prompt with `{column}` where a row's text goes. `{{` and `}}` stand for braces. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct prompt_part {
    struct buffer text;
    char *column; /* what follows the text; NULL in the last part */
};

struct prompt_template {
    struct prompt_part *parts;
    size_t count;
    size_t capacity;
};

/* Fills a zeroed template. Call prompt_template_free whatever the result. */
bool prompt_template_read(struct prompt_template *template, const char *text, struct error *error);
void prompt_template_free(struct prompt_template *template);
