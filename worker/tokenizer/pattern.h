/* What a component looks for in a text: a plain string or a regular expression. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "tokenizer/piece.h"

/* Never changes, and any thread may use it. */
struct pattern;

struct pattern *pattern_from_string(const char *string, size_t length, struct error *error);
struct pattern *pattern_from_expression(const char *expression, struct error *error);

/* From a component's "pattern", which is {"String": ...} or {"Regex": ...}. */
struct pattern *pattern_read(json_t *component, struct error *error);

/* Takes NULL. */
void pattern_free(struct pattern *pattern);

/* One thread's working memory for searches. */
struct pattern_scratch;

/* A search that passes its limits fills `error`. */
struct pattern_scratch *pattern_scratch_new(struct error *error);
void pattern_scratch_free(struct pattern_scratch *scratch);

typedef bool pattern_visitor(void *context, struct piece part, bool is_match);

/* Covers `piece`, in order, with the matches and the stretches between them. Only a match may be empty.
 * `visit` may use `scratch` too, and returns false to stop. */
bool pattern_scan(const struct pattern *pattern, struct pattern_scratch *scratch, struct piece piece,
                  pattern_visitor *visit, void *context);
