#include "grammar/rules.h"

#include <string.h>

#include "base/memory.h"

enum {
    STEPS_PER_RULE = 30
};

static int32_t add(struct rules *rules, struct rule rule, const int32_t *children, size_t count) {
    compilation_spend(rules->compilation, STEPS_PER_RULE + count);
    rule.first_child = rules->children.count;
    rule.child_count = count;
    for (size_t i = 0; i < count; i++) {
        tokens_push(&rules->children, children[i]);
    }
    rules->all = memory_grow(rules->all, &rules->capacity, rules->count + 1, sizeof rule);
    rules->all[rules->count] = rule;
    rules->bytes += sizeof rule + count * sizeof *children + (rule.terminal ? rule.terminal->bytes : 0);
    return rules->count++;
}

void rules_start(struct rules *rules, struct compilation *compilation) {
    *rules = (struct rules){.compilation = compilation};
    add(rules, (struct rule){RULE_CHOICE}, NULL, 0);
    add(rules, (struct rule){RULE_SEQUENCE}, NULL, 0);
    add(rules, (struct rule){RULE_SPACE, .weight = WEIGHT_OF_WORDS}, NULL, 0);
}

int32_t rules_group(struct rules *rules, enum rule_kind kind, const int32_t *children, size_t count) {
    return count == 1 ? children[0] : add(rules, (struct rule){kind}, children, count);
}

int32_t rules_repeat(struct rules *rules, int32_t child, int32_t min, int32_t max) {
    return min > max ? NO_TEXT : add(rules, (struct rule){RULE_REPEAT, .min = min, .max = max}, &child, 1);
}

int32_t rules_terminal(struct rules *rules, struct language language, bool is_quoted,
                       enum rule_weight weight) {
    struct terminal *terminal = terminal_new(rules->compilation, language, is_quoted);
    if (!terminal) {
        return NO_TEXT;
    }
    if (terminal_takes_any_text(terminal) || (terminal->is_open && language.max_length == UNLIMITED)) {
        weight = WEIGHT_OF_VALUE; /* terminal_reach settles most tokens at once */
    }
    return add(rules, (struct rule){RULE_TERMINAL, .weight = weight, .terminal = terminal}, NULL, 0);
}

int32_t rules_words(struct rules *rules, struct word *words, size_t count, bool is_quoted) {
    struct language language = {dfa_of_words(rules->compilation, words, count), 0, UNLIMITED};
    return rules_terminal(rules, language, is_quoted, WEIGHT_OF_WORDS);
}

int32_t rules_text(struct rules *rules, const char *text) {
    return rules_words(rules, &(struct word){text, strlen(text)}, 1, false);
}

int32_t rules_token(struct rules *rules, int32_t token) {
    return add(rules, (struct rule){RULE_TOKEN, .token = token, .weight = WEIGHT_OF_WORDS}, NULL, 0);
}

int32_t rules_give_role(struct rules *rules, int32_t terminal, enum rule_role role) {
    if (terminal != NO_TEXT) {
        rules->all[terminal].role = role;
        rules->has_distinct |= role == DISTINCT;
    }
    return terminal;
}

int32_t rules_declare(struct rules *rules) {
    return add(rules, (struct rule){RULE_CHOICE, .is_declared = true}, &(int32_t){NO_TEXT}, 1);
}

void rules_define(struct rules *rules, int32_t declared, int32_t definition) {
    rules->children.ids[rules->all[declared].first_child] = definition;
}

int rules_weigh_strings(const struct rules *rules, int32_t choice) {
    struct interner met = {0};
    int weight = 0;
    interner_add(&met, &choice, sizeof choice);
    for (int32_t next = 0; next < met.count && compilation_spend(rules->compilation, 5); next++) {
        const struct rule *rule = &rules->all[*(const int32_t *)interner_key(&met, next, NULL)];
        weight += rule->terminal && rule->terminal->is_quoted ? rule->weight : 0;
        for (int32_t i = 0; rule->kind == RULE_CHOICE && i < rule->child_count; i++) {
            interner_add(&met, &rules->children.ids[rule->first_child + i], sizeof choice);
        }
    }
    interner_free(&met);
    return weight;
}

/* How many of its children must be able to end, for a rule to. */
static int32_t children_needed(const struct rule *rule) {
    if (rule->kind == RULE_CHOICE) {
        return 1;
    }
    return rule->kind == RULE_REPEAT ? rule->min > 0 : rule->child_count;
}

/* For each rule, a number that is positive if it cannot end. */
static int32_t *count_lacking(const struct rules *rules) {
    struct use {
        int32_t parent;
        int32_t next; /* another use of the same child, plus one */
    } *uses = compilation_new(rules->compilation, rules->children.count, sizeof *uses);
    int32_t *first_use = compilation_new(rules->compilation, rules->count, sizeof *first_use);
    int32_t *lacking = compilation_new(rules->compilation, rules->count, sizeof *lacking);
    struct tokens ending = {0};
    for (int32_t number = 0; number < (int32_t)rules->count; number++) {
        const struct rule *rule = &rules->all[number];
        for (int32_t i = rule->first_child; i < rule->first_child + rule->child_count; i++) {
            uses[i] = (struct use){number, first_use[rules->children.ids[i]]};
            first_use[rules->children.ids[i]] = i + 1;
        }
        lacking[number] = children_needed(rule);
        if (lacking[number] == 0) {
            tokens_push(&ending, number);
        }
    }
    for (size_t i = 0; i < ending.count; i++) {
        for (int32_t link = first_use[ending.ids[i]]; link; link = uses[link - 1].next) {
            if (--lacking[uses[link - 1].parent] == 0) {
                tokens_push(&ending, uses[link - 1].parent);
            }
        }
    }
    tokens_free(&ending);
    return lacking;
}

bool rules_finish(struct rules *rules, int32_t root) {
    const int32_t *lacking = count_lacking(rules);
    for (struct rule *rule = rules->all; rule < rules->all + rules->count; rule++) {
        int32_t kept = 0;
        for (int32_t i = 0; i < rule->child_count; i++) {
            int32_t child = rules->children.ids[rule->first_child + i];
            if (lacking[child] <= 0) {
                rules->children.ids[rule->first_child + kept++] = child;
            }
        }
        rule->child_count = kept;
        rule->max = kept > 0 ? rule->max : 0;
    }
    rules->root = root;
    rules->compilation = NULL;
    return lacking[root] <= 0;
}

void rules_free(struct rules *rules) {
    for (size_t i = 0; i < rules->count; i++) {
        terminal_free(rules->all[i].terminal);
    }
    free(rules->all);
    tokens_free(&rules->children);
}
