/* Strings, numbers, booleans and null. */
#pragma once

#include "grammar/schema/logic.h"

struct language schema_strings(struct schema_compiler *compiler, struct terms terms,
                               const struct summary *summary);

/* The union of the languages that `spell` gives for the cases. */
typedef struct language schema_speller(struct schema_compiler *compiler, struct terms terms,
                                       const struct summary *summary);
struct language schema_unite(struct schema_compiler *compiler, struct cases cases, schema_speller *spell);

/* As one language, though `terms` may have branches. */
struct language schema_all_strings(struct schema_compiler *compiler, struct terms terms);
struct dfa schema_dfa(struct schema_compiler *compiler, struct language language);
int32_t schema_scalars(struct schema_compiler *compiler, struct terms terms, const struct summary *summary);

/* For terms that allow nothing else. Each integer can be written in one way only. */
struct language schema_integers(struct schema_compiler *compiler, struct terms terms,
                                const struct summary *summary);

/* One rule for each language, so that parses can share it. */
int32_t schema_key_rule(struct schema_compiler *compiler, struct language keys, enum rule_role role);
