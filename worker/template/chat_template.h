/* A model's chat template. Once loaded it never changes, and any thread may use it. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

struct chat_template;
struct checkpoint_source;

/* Reads the checkpoint's template and special-token names. `override` is NULL, a template's text, or the path
 * of a file that holds one. A checkpoint with no template loads, and then refuses to render. */
struct chat_template *chat_template_load(const struct checkpoint_source *checkpoint, const char *override,
                                         struct error *error);
void chat_template_free(struct chat_template *chat);

/* A new object with the template's texts and special tokens, from which chat_template_import makes an equal
 * one. That fails with ERROR_INVALID_REQUEST. */
json_t *chat_template_export(const struct chat_template *chat);
struct chat_template *chat_template_import(json_t *exported, struct error *error);

/* How tokenizer_config.json spells the end token, or NULL. */
const char *chat_template_end_token(const struct chat_template *chat);

/* Whether its source has this text. */
bool chat_template_mentions(const struct chat_template *chat, const char *text);

struct conversation {
    json_t *messages;  /* an array of objects, each with a known "role" and a string "content" */
    json_t *variables; /* chat_template_kwargs: an object with no "messages", or NULL */
    bool add_generation_prompt;
    int64_t unix_ms;             /* the time that the template sees, in UTC */
    bool continue_final_message; /* the prompt ends where the text of the last message does */
    /* If set, the system messages become one, which describes the variable "tools" and shows this call. */
    const char *call_example;
};

/* Both buffers have the same length. A byte of `from_user` is nonzero where the text came from a message
 * or a variable, and so must not be read as a special token. Roles are exempt, and so are the markers in an
 * assistant's content that templates leave there: <think>, and those of calls that they do not write. */
struct rendered_prompt {
    struct buffer text;
    struct buffer from_user;
};

/* Fills a zeroed `out`, whose buffers the caller frees, on failure too. Fails with ERROR_INVALID_REQUEST.
 * System messages that the template would refuse or leave out are joined into one, which comes first.
 * So are a user's messages in a row, if it refuses them. A template that reads only content parts gets those.
 */
bool chat_template_render(const struct chat_template *chat, struct rendered_prompt *out,
                          const struct conversation *conversation, struct error *error);
