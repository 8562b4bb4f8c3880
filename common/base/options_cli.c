/* The command line's side of options.h: names, flags, --help and completion. */
#include <ctype.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/options_parts.h"
#include "base/text.h"

/* ---- Finding options by name ---- */

enum {
    LIKELY_TYPO_EDITS = 2,
    LEAST_ABBREVIATION = 3
};

static const char VARIABLE_PREFIX[] = "SLUICE_";

static const struct option_spec BUILT_IN_SPECS[] = {
    {"config", OPTION_TEXT, 0, "FILE", "A JSON object of options"},
    {"help", OPTION_SWITCH, 0, NULL, "Print this and exit", .short_name = 'h', .flag_only = true},
    {"version", OPTION_SWITCH, 0, NULL, "Print the versions of the build and its libraries",
     .flag_only = true},
};

static const struct option_table OPTIONS_BUILT_IN = {"General", BUILT_IN_SPECS, COUNT_OF(BUILT_IN_SPECS)};

/* The program's options in turn, the built-in ones last; NULL past the end. */
static const struct option_spec *option_at(const struct program *program, size_t index) {
    for (size_t i = 0; i < program->table_count; i++) {
        if (index < program->tables[i].count) {
            return &program->tables[i].specs[index];
        }
        index -= program->tables[i].count;
    }
    return index < OPTIONS_BUILT_IN.count ? &OPTIONS_BUILT_IN.specs[index] : NULL;
}

bool option_is_named(const struct option_spec *spec, const char *spelling) {
    const char *name = spec->name;
    while (*name && *name == (*spelling == '_' ? '-' : *spelling)) {
        name++;
        spelling++;
    }
    return !*name && !*spelling;
}

const struct option_spec *option_find(const struct program *program, const char *spelling) {
    const struct option_spec *spec = option_at(program, 0);
    for (size_t i = 1; spec && !option_is_named(spec, spelling); i++) {
        spec = option_at(program, i);
    }
    return spec;
}

static const struct option_spec *option_find_short(const struct program *program, char letter) {
    const struct option_spec *spec = option_at(program, 0);
    for (size_t i = 1; spec && spec->short_name != letter; i++) {
        spec = option_at(program, i);
    }
    return spec;
}

bool option_is_shared(const struct program *program, const char *spelling) {
    const struct option_spec *own = option_find(program, spelling);
    bool is_shared = own && !own->flag_only;
    for (const char *const *other = program->other_names; other && *other; other++) {
        is_shared |= option_is_named(&(struct option_spec){*other}, spelling);
    }
    return is_shared;
}

/* `spelling` as names are declared, for the caller to free. */
static char *normalize(const char *spelling, size_t length) {
    char *name = memory_copy(spelling, length);
    for (char *at = name; *at; at++) {
        *at = *at == '_' ? '-' : tolower((unsigned char)*at);
    }
    return name;
}

struct match {
    const char *name;
    size_t distance;
};

static void keep_nearer(struct match *nearest, const char *name, const char *candidate) {
    size_t distance = text_edit_distance(name, candidate);
    bool abbreviates = strlen(name) >= LEAST_ABBREVIATION && strstr(candidate, name);
    if (abbreviates) {
        distance = MIN(distance, LIKELY_TYPO_EDITS);
    }
    if (distance < nearest->distance) {
        *nearest = (struct match){candidate, distance};
    }
}

const char *option_nearest(const struct program *program, const char *spelling, bool is_shared) {
    char *name = normalize(spelling, strlen(spelling));
    struct match nearest = {.distance = SIZE_MAX};
    const struct option_spec *spec;
    for (size_t i = 0; (spec = option_at(program, i)); i++) {
        if (!is_shared || !spec->flag_only) {
            keep_nearer(&nearest, name, spec->name);
        }
    }
    for (const char *const *other = program->other_names; is_shared && other && *other; other++) {
        keep_nearer(&nearest, name, *other);
    }
    free(name);
    return nearest.name;
}

char *option_variable(const char *name) {
    char *variable = memory_format("%s%s", VARIABLE_PREFIX, name);
    for (char *at = variable; *at; at++) {
        *at = *at == '-' ? '_' : toupper((unsigned char)*at);
    }
    return variable;
}

static void warn_of_variable(const struct program *program, char *variable, const char *name) {
    /* Scripts wait for this word in the worker's log. */
    char *reserved;
    while ((reserved = strcasestr(variable, "ready"))) {
        reserved[2] = '*';
    }
    const char *nearest = option_nearest(program, name, true);
    if (text_edit_distance(name, nearest) > LIKELY_TYPO_EDITS) {
        log_warning("ignoring the unknown variable %s", variable);
        return;
    }
    char *meant = option_variable(nearest);
    log_warning("ignoring the unknown variable %s; did you mean %s?", variable, meant);
    free(meant);
}

void options_warn_of_unknown_variables(const struct program *program) {
    size_t prefix_length = strlen(VARIABLE_PREFIX);
    for (char **entry = environ; *entry; entry++) {
        if (strncmp(*entry, VARIABLE_PREFIX, prefix_length) != 0) {
            continue;
        }
        size_t length = strcspn(*entry, "=");
        char *variable = memory_copy(*entry, length);
        char *name = normalize(variable + prefix_length, length - prefix_length);
        char *proper = option_variable(name);
        if (strcmp(proper, variable) != 0 || !option_is_shared(program, name)) {
            warn_of_variable(program, variable, name);
        }
        free(proper);
        free(name);
        free(variable);
    }
}

/* ---- Flags ---- */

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

/* ---- --help ---- */

enum {
    HELP_COLUMN = 36,
    LINE_COLUMNS = 110
};

static const char FOOTNOTE[] =
    "\nDefaults are in brackets, and --no-NAME turns a switch off. --some-option can also be given as the\n"
    "variable SLUICE_SOME_OPTION, or as the key \"some-option\" of the --config file. A flag beats a "
    "variable,\n"
    "which beats the file.\n";

static void append_flag(struct buffer *out, const struct option_spec *spec) {
    buffer_append_text(out, "  ");
    if (spec->short_name) {
        buffer_format(out, "-%c, ", spec->short_name);
    }
    bool usually_on = spec->kind == OPTION_SWITCH && spec->fallback;
    buffer_format(out, "--%s%s", usually_on ? "[no-]" : "", spec->name);
    if (spec->kind == OPTION_CHOICE) {
        buffer_append_text(out, " ");
        option_append_choices(out, spec, "|");
    } else if (spec->placeholder) {
        buffer_format(out, " %s", spec->placeholder);
    }
}

/* Appends the words of `text` from HELP_COLUMN on. The present line has `column` characters. */
static void append_wrapped(struct buffer *out, size_t column, const char *text) {
    bool needs_line = column + 2 > HELP_COLUMN;
    while (*text) {
        size_t length = strcspn(text, " ");
        if (needs_line || column + 1 + length > LINE_COLUMNS) {
            buffer_append_text(out, "\n");
            column = 0;
            needs_line = false;
        }
        int gap = column < HELP_COLUMN ? HELP_COLUMN - column : 1;
        buffer_format(out, "%*s%.*s", gap, "", (int)length, text);
        column += gap + length;
        text += length + strspn(text + length, " ");
    }
    buffer_append_text(out, "\n");
}

static void describe_option(struct buffer *out, const struct option_spec *spec) {
    struct buffer help = {0};
    buffer_append_text(&help, spec->help);
    if (spec->fallback) {
        buffer_format(&help, " (%s)", spec->fallback);
    }
    size_t start = out->length;
    append_flag(out, spec);
    append_wrapped(out, out->length - start, help.data);
    buffer_free(&help);
}

static void describe_table(struct buffer *out, const struct option_table *table) {
    buffer_format(out, "\n%s:\n", table->title);
    for (size_t i = 0; i < table->count; i++) {
        describe_option(out, &table->specs[i]);
    }
}

void options_describe(struct buffer *out, const struct program *program) {
    buffer_format(out, "Usage: %s %s\n\n%s\n", program->name, program->usage, program->summary);
    for (size_t i = 0; i < program->table_count; i++) {
        describe_table(out, &program->tables[i]);
    }
    describe_table(out, &OPTIONS_BUILT_IN);
    buffer_append_text(out, FOOTNOTE);
}

/* ---- Shell completion ---- */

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
