#include "base/memory.h"
#include "grammar/schema_parts.h"

int32_t schema_list(struct schema_compiler *compiler, int32_t element, struct count_range count) {
    struct rules *rules = compiler->rules;
    int32_t another = RULES_SEQUENCE(rules, compiler->comma, element, WHITESPACE);
    int32_t others =
        rules_repeat(rules, another, MAX(count.min - 1, 0), count.max - (count.max != UNLIMITED));
    return RULES_SEQUENCE(rules, element, WHITESPACE, others);
}

/* Built from the end. `onward` reads the item at an index, and all that follows it. */
int32_t schema_array(struct schema_compiler *compiler, struct terms terms, const struct summary *summary) {
    struct rules *rules = compiler->rules;
    struct count_range count = summary->items;
    for (size_t i = 0; i < terms.count && count.max > 1; i++) {
        if (json_is_true(json_object_get(terms.items[i], "uniqueItems"))) {
            schema_blame(compiler, terms.items[i], "uniqueItems");
            compilation_fail(compiler->compilation, "cannot be enforced");
        }
    }
    if (count.min > count.max) {
        return NO_TEXT;
    }
    int32_t prefix_length = MIN(terms_prefix_length(terms), (size_t)count.max);
    struct count_range rest = {count.min - prefix_length,
                               count.max == UNLIMITED ? UNLIMITED : count.max - prefix_length};
    int32_t close = compiler->brackets[1];
    int32_t item = schema_rule(compiler, terms_of_item(compiler, terms, prefix_length));
    int32_t onward = RULES_SEQUENCE(rules, schema_list(compiler, item, rest), close);
    for (int32_t index = prefix_length - 1; index >= 0 && !compiler->compilation->failed; index--) {
        int32_t more = RULES_SEQUENCE(rules, compiler->comma, onward);
        int32_t after = index + 1 >= count.min ? RULES_CHOICE(rules, close, more) : more;
        item = schema_rule(compiler, terms_of_item(compiler, terms, index));
        onward = RULES_SEQUENCE(rules, item, WHITESPACE, after);
    }
    int32_t inside = count.min == 0 ? RULES_CHOICE(rules, close, onward) : onward;
    return RULES_SEQUENCE(rules, compiler->brackets[0], WHITESPACE, inside);
}
