/* Quick proofs that no value fits some terms. They save negating the other branches of most oneOfs, and
 * prune the cases of a negation. */
#include "base/memory.h"
#include "grammar/schema_parts.h"

struct proof {
    int depth; /* how far to look inside the value */
    bool reads_patterns;
};

static const struct proof QUICK = {1, false};
static const struct proof THOROUGH = {4, true};

static bool is_impossible(struct schema_compiler *compiler, struct terms terms, struct proof proof);

static struct proof inside(struct proof proof) {
    proof.depth--;
    return proof;
}

static struct terms terms_of_property(struct schema_compiler *compiler, struct terms terms,
                                      struct word name) {
    struct terms value = {0};
    for (size_t i = 0; i < terms.count && compilation_spend(compiler->compilation, 10 + name.length / 8);
         i++) {
        json_t *term = terms.items[i];
        json_t *schema = json_object_getn(json_object_get(term, "properties"), name.text, name.length);
        if (!schema && !json_object_get(term, "patternProperties")) {
            schema = json_object_get(term, "additionalProperties");
        }
        value = terms_with(compiler, value, schema);
    }
    return value;
}

static bool has_impossible_property(struct schema_compiler *compiler, struct terms terms,
                                    struct proof proof) {
    for (size_t i = 0; i < terms.count && proof.depth > 0 && !compiler->compilation->failed; i++) {
        size_t index;
        json_t *name;
        json_array_foreach (json_object_get(terms.items[i], "required"), index, name) {
            if (is_impossible(compiler, terms_of_property(compiler, terms, schema_word(name)),
                              inside(proof))) {
                return true;
            }
        }
    }
    return false;
}

static bool has_impossible_item(struct schema_compiler *compiler, struct terms terms, size_t count,
                                struct proof proof) {
    count = MIN(count, terms_prefix_length(terms) + 1);
    for (size_t i = 0; i < count && proof.depth > 0; i++) {
        if (is_impossible(compiler, terms_of_item(compiler, terms, i), inside(proof))) {
            return true;
        }
    }
    return false;
}

/* Whether no string fits all the patterns, and the list if there is one. */
static bool have_no_match(struct schema_compiler *compiler, struct terms terms,
                          const struct summary *summary) {
    struct language language = {compiler->any_text, summary->length.min, summary->length.max};
    for (size_t i = 0; i < terms.count; i++) {
        json_t *pattern = json_object_get(terms.items[i], "pattern");
        if (pattern) {
            schema_restrict(compiler, &language, IN_BOTH,
                            schema_pattern(compiler, schema_word(pattern), REGEX_SEARCH_EITHER));
        }
    }
    for (size_t i = 0; i < summary->values.count; i++) {
        json_t *value = summary->values.items[i];
        if (!json_is_string(value) || schema_language_has(compiler, language, schema_word(value))) {
            return false;
        }
    }
    return summary->lists_values || dfa_is_empty(language.dfa);
}

static bool is_plainly_impossible(struct schema_compiler *compiler, struct terms terms, struct proof proof) {
    struct summary summary = terms_summarize(compiler, terms);
    struct bound low = summary.low;
    struct bound high = summary.high;
    bool is_open = (low.is_exclusive || high.is_exclusive) && !low.is_rounded && !high.is_rounded;
    if (low.value > high.value || (low.value == high.value && is_open)) {
        summary.types &= ~TYPE_NUMBER;
    }
    if (summary.length.min > summary.length.max) {
        summary.types &= ~TYPE_STRING;
    }
    bool reads_patterns = proof.reads_patterns && (summary.types == TYPE_STRING || summary.lists_values);
    if ((summary.lists_values && summary.values.count == 0) ||
        (reads_patterns && have_no_match(compiler, terms, &summary))) {
        return true;
    }
    return !(summary.types & ~(TYPE_ARRAY | TYPE_OBJECT)) &&
           (!(summary.types & TYPE_ARRAY) || summary.items.min > summary.items.max ||
            has_impossible_item(compiler, terms, summary.items.min, proof)) &&
           (!(summary.types & TYPE_OBJECT) || has_impossible_property(compiler, terms, proof));
}

/* After a failure, everything is impossible. */
static bool is_impossible(struct schema_compiler *compiler, struct terms terms, struct proof proof) {
    if (compiler->compilation->failed || is_plainly_impossible(compiler, terms, proof)) {
        return true;
    }
    const struct schema_node *branches = terms_take_branches(compiler, &terms, ONE_OF);
    size_t index;
    json_t *branch;
    json_array_foreach (branches ? branches->schema : NULL, index, branch) {
        if (!is_impossible(compiler, terms_with(compiler, terms, branch), proof)) {
            return false;
        }
    }
    return branches != NULL;
}

bool schema_is_impossible(struct schema_compiler *compiler, struct terms terms) {
    return is_plainly_impossible(compiler, terms, QUICK);
}

bool schema_is_excluded(struct schema_compiler *compiler, struct terms terms, json_t *schema) {
    struct terms both = terms_with(compiler, terms, schema);
    return is_impossible(compiler, both, QUICK) || is_impossible(compiler, both, THOROUGH);
}
