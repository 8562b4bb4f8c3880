/* oneOf is anyOf where no value fits two branches. This looks for a proof of that, and may miss one. */
#include "base/memory.h"
#include "grammar/schema_parts.h"

enum {
    MAX_PROOF_DEPTH = 4
};

static bool is_impossible(struct schema_compiler *compiler, struct terms terms, int depth);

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

static bool has_impossible_property(struct schema_compiler *compiler, struct terms terms, int depth) {
    for (size_t i = 0; i < terms.count && depth > 0 && !compiler->compilation->failed; i++) {
        size_t index;
        json_t *name;
        json_array_foreach (json_object_get(terms.items[i], "required"), index, name) {
            if (is_impossible(compiler, terms_of_property(compiler, terms, schema_word(name)), depth - 1)) {
                return true;
            }
        }
    }
    return false;
}

static bool has_impossible_item(struct schema_compiler *compiler, struct terms terms, size_t count,
                                int depth) {
    count = MIN(count, terms_prefix_length(terms) + 1);
    for (size_t i = 0; i < count && depth > 0; i++) {
        if (is_impossible(compiler, terms_of_item(compiler, terms, i), depth - 1)) {
            return true;
        }
    }
    return false;
}

static bool is_plainly_impossible(struct schema_compiler *compiler, struct terms terms, int depth) {
    struct summary summary = terms_summarize(compiler, terms);
    struct bound low = summary.numerals.low;
    struct bound high = summary.numerals.high;
    if (low.value > high.value || (low.value == high.value && (low.is_exclusive || high.is_exclusive))) {
        summary.types &= ~TYPE_NUMBER;
    }
    if (summary.length.min > summary.length.max) {
        summary.types &= ~TYPE_STRING;
    }
    if (summary.lists_values && summary.values.count == 0) {
        return true;
    }
    return !(summary.types & ~(TYPE_ARRAY | TYPE_OBJECT)) &&
           (!(summary.types & TYPE_ARRAY) || summary.items.min > summary.items.max ||
            has_impossible_item(compiler, terms, summary.items.min, depth)) &&
           (!(summary.types & TYPE_OBJECT) || has_impossible_property(compiler, terms, depth));
}

/* `depth` is how far to look inside the value. After a failure, everything is impossible. */
static bool is_impossible(struct schema_compiler *compiler, struct terms terms, int depth) {
    if (compiler->compilation->failed || is_plainly_impossible(compiler, terms, depth)) {
        return true;
    }
    json_t *branches = terms_take_branches(compiler, &terms);
    size_t index;
    json_t *branch;
    json_array_foreach (branches, index, branch) {
        if (!is_impossible(compiler, terms_with(compiler, terms, branch), depth)) {
            return false;
        }
    }
    return branches != NULL;
}

void schema_require_exclusion(struct schema_compiler *compiler, struct terms context, json_t *branches) {
    struct compilation *compilation = compiler->compilation;
    schema_blame(compiler, branches, "oneOf");
    for (size_t i = 0; i < json_array_size(branches) && !compilation->failed; i++) {
        struct terms one = terms_with(compiler, context, json_array_get(branches, i));
        for (size_t j = 0; j < i; j++) {
            struct terms both = terms_with(compiler, one, json_array_get(branches, j));
            if (!is_impossible(compiler, both, 1) && !is_impossible(compiler, both, MAX_PROOF_DEPTH)) {
                compilation_fail(
                    compilation,
                    "cannot be enforced, since a value might fit both branch %zu and branch %zu; "
                    "use anyOf, or give each a required property with a const of its own",
                    j, i);
            }
        }
    }
}
