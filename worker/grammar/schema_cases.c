/* Choosing among branches, until what is left of the terms is a plain conjunction. */
#include "base/memory.h"
#include "grammar/schema_parts.h"

enum {
    MAX_CASES = 256
};

/* A branch of oneOf must not fit the others. The discriminator is required no sooner than here: a validator
 * does not require it, so no proof that a value fails the oneOf may rest on it. */
struct terms *schema_branches(struct schema_compiler *compiler, struct terms context,
                              const struct schema_node *branches) {
    struct compilation *compilation = compiler->compilation;
    size_t count = json_array_size(branches->schema);
    struct terms *all = compilation_new(compilation, count, sizeof *all);
    schema_locate_errors(compiler, branches->schema, NULL);
    context = terms_with(compiler, context, branches->tag);
    for (size_t i = 0; i < count && !compilation->failed; i++) {
        json_t *branch = json_array_get(branches->schema, i);
        struct terms own = terms_with(compiler, context, branch);
        all[i] = own;
        for (size_t j = 0; j < i && branches->branching == ONE_OF; j++) {
            json_t *other = json_array_get(branches->schema, j);
            if (!schema_is_excluded(compiler, own, other)) {
                all[i] = terms_with(compiler, all[i], schema_negation(compiler, other, branches));
                all[j] = terms_with(compiler, all[j], schema_negation(compiler, branch, branches));
            }
        }
    }
    return all;
}

/* Whether the terms have the schema, or a copy of it. */
static bool includes(struct schema_compiler *compiler, struct terms terms, json_t *schema) {
    for (size_t i = 0; i < terms.count; i++) {
        if (terms.items[i] == schema) {
            return true;
        }
        const struct schema_node *node = schema_node(compiler, terms.items[i]);
        if (node && node->resource == schema_node(compiler, schema)->resource &&
            schema_are_equal(compiler->compilation, terms.items[i], schema)) {
            return true;
        }
    }
    return false;
}

struct search {
    struct schema_compiler *compiler;
    struct cases cases;
    size_t capacity;
};

static void add_cases(struct search *search, struct terms terms) {
    struct schema_compiler *compiler = search->compiler;
    if (compiler->compilation->failed || schema_is_impossible(compiler, terms)) {
        return;
    }
    struct schema_node *branches = terms_take_branches(compiler, &terms, NEGATION);
    while (branches && branches->negated && schema_is_excluded(compiler, terms, branches->negated)) {
        branches = terms_take_branches(compiler, &terms, NEGATION);
    }
    if (!branches) {
        if (search->cases.count == MAX_CASES) {
            compilation_fail(compiler->compilation, "too complex: it makes more than %d cases for one value",
                             MAX_CASES);
        }
        search->cases.all =
            memory_grow(search->cases.all, &search->capacity, search->cases.count + 1, sizeof terms);
        search->cases.all[search->cases.count++] = terms;
        return;
    }
    if (branches->negated) {
        if (includes(compiler, terms, branches->negated)) {
            return;
        }
        schema_list_negations(compiler, branches);
    }
    struct terms *all = schema_branches(compiler, terms, branches);
    for (size_t i = 0; i < json_array_size(branches->schema); i++) {
        add_cases(search, all[i]);
    }
}

struct cases schema_cases(struct schema_compiler *compiler, struct terms terms) {
    struct search search = {compiler};
    add_cases(&search, terms);
    compilation_own(compiler->compilation, search.cases.all);
    return search.cases;
}
