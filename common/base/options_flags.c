#include <ctype.h>
#include <string.h>

#include "base/memory.h"
#include "base/options_parts.h"

/* A parsed flag. */
struct flag {
    const struct option_spec *spec;
    const char *value; /* NULL unless the word itself has one */
};

/* A prompt may begin with dashes too, but no flag has white space before its value. */
static bool is_flag_name(const char *name) {
    return isalpha((unsigned char)name[0]) && !isspace((unsigned char)name[strcspn(name, "= \t\n")]);
}

static bool is_long_flag(const char *word) {
    return strncmp(word, "--", 2) == 0 && is_flag_name(word + 2);
}

static bool is_short_flag(const char *word) {
    return word[0] == '-' && is_flag_name(word + 1);
}

static bool refuse_flag(const struct program *program, const char *word, int shown_length, const char *name,
                        struct error *error) {
    return error_set(error, ERROR_SETUP, "unknown option %.*s; did you mean --%s? (%s --help lists them)",
                     shown_length, word, option_nearest(program, name, false), program->name);
}

static const struct option_spec *find_negated(const struct program *program, const char *name) {
    if (strncmp(name, "no-", 3) != 0 && strncmp(name, "no_", 3) != 0) {
        return NULL;
    }
    const struct option_spec *spec = option_find(program, name + 3);
    return spec && spec->kind == OPTION_SWITCH ? spec : NULL;
}

static bool read_long_flag(struct flag *flag, const struct program *program, const char *word,
                           struct error *error) {
    size_t length = strcspn(word, "=");
    char *name = memory_copy(word + 2, length - 2);
    *flag = (struct flag){option_find(program, name), word[length] ? word + length + 1 : NULL};
    if (!flag->spec && !flag->value) {
        *flag = (struct flag){find_negated(program, name), "false"};
    }
    if (!flag->spec) {
        refuse_flag(program, word, length, name, error);
    }
    free(name);
    return flag->spec;
}

static bool read_short_flag(struct flag *flag, const struct program *program, const char *word,
                            struct error *error) {
    char *name = memory_copy(word + 1, strcspn(word + 1, "="));
    /* -brokers is a long flag that lacks a dash, not -b with the value "rokers". */
    bool lacks_dash = word[2] && option_find(program, name) && strlen(name) > 1;
    const struct option_spec *spec = option_find_short(program, word[1]);
    *flag = (struct flag){lacks_dash ? NULL : spec, word[2] ? word + 2 + (word[2] == '=') : NULL};
    if (!flag->spec) {
        refuse_flag(program, word, lacks_dash ? strlen(name) + 1 : 2, name, error);
    }
    free(name);
    return flag->spec;
}

/* Takes the flag at `*words`, and the next word too if that is its value. */
static bool take_flag(json_t *flags, const struct program *program, char *const **words,
                      struct error *error) {
    const char *word = *(*words)++;
    struct flag flag;
    if (!(is_long_flag(word) ? read_long_flag : read_short_flag)(&flag, program, word, error)) {
        return false;
    }
    if (!flag.value && flag.spec->kind == OPTION_SWITCH) {
        flag.value = "true";
    }
    if (!flag.value) {
        if (!**words || is_long_flag(**words)) {
            return error_set(error, ERROR_SETUP, "%s needs a value", word);
        }
        flag.value = *(*words)++;
    }
    if (!json_object_get(flags, flag.spec->name)) {
        json_object_set_new(flags, flag.spec->name, json_array());
    }
    /* Unchecked, since a path need not be UTF-8. */
    json_array_append_new(json_object_get(flags, flag.spec->name), json_string_nocheck(flag.value));
    return true;
}

bool option_read_flags(json_t *flags, struct option_list *arguments, const struct program *program,
                       char *const *words, struct error *error) {
    bool flags_ended = false;
    while (*words) {
        if (!flags_ended && strcmp(*words, "--") == 0) {
            flags_ended = true;
            words++;
        } else if (flags_ended || !(is_long_flag(*words) || is_short_flag(*words))) {
            arguments->items[arguments->count++] = *words++;
        } else if (!take_flag(flags, program, &words, error)) {
            return false;
        }
    }
    return true;
}
