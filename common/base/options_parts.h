/* What the files behind options.h share. */
#pragma once

#include "base/options.h"

/* ---- options_cli.c ---- */

/* Whether `spelling` is this option's name, perhaps with underscores. */
bool option_is_named(const struct option_spec *spec, const char *spelling);

const struct option_spec *option_find(const struct program *program, const char *spelling);

/* Whether this program or another takes `spelling` from the file and the environment. */
bool option_is_shared(const struct program *program, const char *spelling);

/* For "did you mean": among the program's flags, or among the names that option_is_shared accepts. */
const char *option_nearest(const struct program *program, const char *spelling, bool is_shared);

/* The option's environment variable, for the caller to free. */
char *option_variable(const char *name);

/* Sorts `words` into `arguments`, which has room for them all, and `flags`: an object that gets an array of
 * texts for each option given. */
bool option_read_flags(json_t *flags, struct option_list *arguments, const struct program *program,
                       char *const *words, struct error *error);

/* ---- options_values.c ----
 * Each returns a new value of the option's kind. An error's message lacks its subject: "must be ...". */

json_t *option_from_flags(const struct option_spec *spec, json_t *texts, struct error *error);
json_t *option_from_text(const struct option_spec *spec, const char *text, struct error *error);
json_t *option_from_file(const struct option_spec *spec, json_t *value, struct error *error);

/* Appends the choices, with `separator` between them. */
void option_append_choices(struct buffer *out, const struct option_spec *spec, const char *separator);
