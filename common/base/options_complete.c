#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/options_parts.h"

static const char ASK_FOR_FILES[] = ":files";

/* The placeholders, in an option or in a program's usage, that stand for a path. */
static const char *const PATH_WORDS[] = {"FILE", "DIR", "TEMPLATE", "INPUT"};

void options_offer(const char *typed, const char *prefix, const char *name, const char *help) {
    char *word = memory_format("%s%s", prefix, name);
    if (strncmp(word, typed, strlen(typed)) == 0) {
        printf("%s\t%s\n", word, help);
    }
    free(word);
}

static bool mentions_path(const char *placeholder) {
    for (size_t i = 0; i < COUNT_OF(PATH_WORDS); i++) {
        if (strstr(placeholder, PATH_WORDS[i])) {
            return true;
        }
    }
    return false;
}

/* In a synopsis, the words in lower case are typed as they stand. */
static void offer_synopsis(const char *typed, const char *prefix, const char *synopsis) {
    if (mentions_path(synopsis)) {
        puts(ASK_FOR_FILES);
        return;
    }
    char *words = memory_copy_text(synopsis);
    char *rest = words;
    for (char *word; (word = strsep(&rest, " []|"));) {
        if (islower((unsigned char)word[0]) && strcmp(word, "options") != 0) {
            options_offer(typed, prefix, word, "");
        }
    }
    free(words);
}

static void offer_values(const char *typed, const char *prefix, const struct option_spec *spec) {
    for (size_t i = 0; spec->kind == OPTION_CHOICE && spec->choices[i]; i++) {
        options_offer(typed, prefix, spec->choices[i], "");
    }
    if (spec->placeholder) {
        offer_synopsis(typed, prefix, spec->placeholder);
    }
}

static void offer_flags(const char *typed, const struct program *program) {
    const struct option_spec *spec;
    for (size_t i = 0; (spec = option_at(program, i)); i++) {
        options_offer(typed, "--", spec->name, spec->help);
    }
    /* Only when asked for: they would crowd the list. */
    for (size_t i = 0; strncmp(typed, "--no", 4) == 0 && (spec = option_at(program, i)); i++) {
        if (spec == OPTIONS_BUILT_IN.specs) {
            break;
        }
        if (spec->kind == OPTION_SWITCH) {
            options_offer(typed, "--no-", spec->name, "");
        }
    }
}

/* The option that `word` is the flag of, if it takes a value. */
static const struct option_spec *find_valued(const struct program *program, const char *word) {
    const struct option_spec *spec = NULL;
    if (strncmp(word, "--", 2) == 0) {
        spec = option_find(program, word + 2);
    } else if (word[0] == '-' && strlen(word) == 2) {
        spec = option_find_short(program, word[1]);
    }
    return spec && spec->kind != OPTION_SWITCH ? spec : NULL;
}

/* For --NAME=VALUE. */
static void offer_joined_values(const char *typed, const struct program *program) {
    size_t length = strcspn(typed, "=");
    char *flag = memory_copy(typed, length);
    char *prefix = memory_copy(typed, length + 1);
    const struct option_spec *spec = find_valued(program, flag);
    if (spec) {
        offer_values(typed, prefix, spec);
    }
    free(prefix);
    free(flag);
}

void options_complete(const struct program *program, char *const *words) {
    const struct option_spec *awaited = NULL;
    bool has_argument = false;
    for (; words[0] && words[1]; words++) {
        has_argument |= !awaited && words[0][0] != '-';
        awaited = awaited ? NULL : find_valued(program, words[0]);
    }
    const char *typed = words[0] ? words[0] : "";
    if (awaited) {
        offer_values(typed, "", awaited);
    } else if (typed[0] == '-' && strchr(typed, '=')) {
        offer_joined_values(typed, program);
    } else if (typed[0] == '-' || program->max_arguments == 0) {
        offer_flags(typed, program);
    } else if (!has_argument) {
        offer_synopsis(typed, "", program->usage);
    }
}
