/* Finds a chat template's text, and the special tokens that it may name, in a checkpoint's files. */
#pragma once

#include "hub/checkpoint_source.h"

struct template_source {
    json_t *special_tokens;   /* strings, by names such as "bos_token" */
    json_t *default_template; /* a string, or NULL if there is no template */
    json_t *for_tools;        /* a string, or NULL if the usual one serves */
};

/* Fills a zeroed `source`, which the caller frees, on failure too. See chat_template.h for `override`. */
bool template_source_read(struct template_source *source, const struct checkpoint_source *checkpoint,
                          const char *override, struct error *error);
void template_source_free(struct template_source *source);
