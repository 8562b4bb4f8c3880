/* A program's options. Each is declared once, in a table, and has three sources. The first wins:
 *
 *     --max-model-len 4096      SLUICE_MAX_MODEL_LEN=4096      {"max-model-len": 4096} in the --config file
 *
 * Flags and keys may have underscores for dashes. No message quotes a value, since it may be a secret. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/buffer.h"
#include "base/error.h"

enum option_kind {
    OPTION_SWITCH,  /* bool; --NAME or --no-NAME */
    OPTION_INTEGER, /* int, from `minimum` to `maximum` */
    OPTION_REAL,    /* double, from `minimum` to `maximum` */
    OPTION_TEXT,    /* const char * */
    OPTION_CHOICE,  /* int: an index into `choices` */
    OPTION_LIST,    /* struct option_list; the flag is repeated for each item */
    OPTION_JSON,    /* const char *: a JSON object, as compact text */
    OPTION_PAIRS,   /* struct option_list of KEY=VALUE; the sources are merged by key */
};

struct option_list {
    char **items;
    size_t count;
};

struct option_spec {
    const char *name; /* with dashes */
    enum option_kind kind;
    size_t offset;           /* of the value in the table's target */
    const char *placeholder; /* names the value in --help; NULL for switches and choices */
    const char *help;
    const char *fallback; /* the default, spelt as a flag's value; without one the target is left alone */
    double minimum;
    double maximum;
    const char *const *choices; /* ends in NULL */
    char short_name;
    bool may_be_empty; /* for text */
    bool lists_keys;   /* for a list: it is not split at commas, and cannot be empty */
    bool flag_only;    /* the variable and the key of this name are another program's, or make no sense */
};

struct option_table {
    const char *title;
    const struct option_spec *specs;
    size_t count;
    void *target; /* NULL when the values are read with options_value */
};

struct program {
    const char *name;  /* such as "sluice send" */
    const char *usage; /* what follows the name in the first line of --help */
    const char *summary;
    const struct option_table *tables;
    size_t table_count;
    /* The options of another program that shares the file and the environment, where they are passed over:
     * their names, up to a NULL. May be NULL. */
    const char *const *other_names;
    size_t max_arguments;
};

/* Owns every string and list that was stored in a target. A zeroed one is empty. */
struct options {
    json_t *values;
    struct option_list arguments;  /* the positional arguments */
    struct option_list overridden; /* the names of the flags that take one value, and got several */
    struct option_list owned;
    size_t owned_capacity;
};

enum options_result {
    OPTIONS_RUN,
    OPTIONS_ANSWERED,      /* --help or completions were printed on standard output */
    OPTIONS_VERSION_ASKED, /* for the caller to print */
    OPTIONS_FAILED,
};

/* `words` follow the program's name, end in NULL and outlive `options`. Call options_free whatever the
 * result. */
enum options_result options_read(struct options *options, const struct program *program, char *const *words,
                                 struct error *error);

/* Fills `options` with the values of `base`, and over them `changes`: an object like the file's, whose keys
 * are the tables' names. Stores only the changes in the targets. Call options_free whatever the result. */
bool options_amend(struct options *options, const struct options *base, const struct option_table *tables,
                   size_t table_count, const json_t *changes, struct error *error);

/* An option's value as JSON of its kind, a choice as its index; NULL when it has none. Borrowed. */
json_t *options_value(const struct options *options, const char *name);

/* Stores the values of a table that was read without a target. `owner` gets the lists that this makes. */
void options_store(struct options *owner, const struct options *options, const struct option_table *table);

/* Logs a warning for each flag whose earlier values were dropped. */
void options_warn_of_repeats(const struct options *options);

/* Logs a warning for each SLUICE_* variable that is no program's option. */
void options_warn_of_unknown_variables(const struct program *program);

/* Appends what --help prints. */
void options_describe(struct buffer *out, const struct program *program);

/* The scripts of config/completions/ run `PROGRAM --complete WORD...`, whose last word is the one being
 * typed. options_read answers with a line for each candidate: the word, a tab and its help. The line ":files"
 * asks the shell for file names. */
#define OPTIONS_COMPLETE_FLAG "--complete"

/* Prints those lines for the words after the flag. */
void options_complete(const struct program *program, char *const *words);

/* Prints the candidate of `prefix` and `name` together, if it begins with `typed`. */
void options_offer(const char *typed, const char *prefix, const char *name, const char *help);

void options_free(struct options *options);
