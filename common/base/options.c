#include "base/options.h"

#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/options_parts.h"
#include "base/wide_json.h"

/* Where values come from, besides the environment. */
struct inputs {
    json_t *flags;
    json_t *file; /* keyed by declared names; NULL without --config */
    const char *path;
};

/* In order of precedence. */
enum source {
    SOURCE_FLAG,
    SOURCE_VARIABLE,
    SOURCE_FILE,
    SOURCE_DEFAULT,
    SOURCE_COUNT
};

/* Sets `value` to what one source gives, or to NULL when it gives nothing. */
static bool read_source(json_t **value, const struct option_spec *spec, enum source source,
                        const struct inputs *inputs, struct error *error) {
    char *variable = option_variable(spec->name);
    const char *variable_text = spec->flag_only ? NULL : getenv(variable);
    json_t *flag_texts = json_object_get(inputs->flags, spec->name);
    json_t *file_value = spec->flag_only ? NULL : json_object_get(inputs->file, spec->name);
    struct buffer subject = {0};
    *value = NULL;
    if (source == SOURCE_FLAG && flag_texts) {
        if (spec->kind == OPTION_PAIRS && spec->short_name) {
            buffer_format(&subject, "-%c", spec->short_name);
        } else {
            buffer_format(&subject, "--%s", spec->name);
        }
        *value = option_from_flags(spec, flag_texts, error);
    } else if (source == SOURCE_VARIABLE && variable_text && *variable_text) {
        buffer_append_text(&subject, variable);
        *value = option_from_text(spec, variable_text, error);
    } else if (source == SOURCE_FILE && file_value && !json_is_null(file_value)) {
        buffer_format(&subject, "\"%s\" in %s", spec->name, inputs->path);
        *value = option_from_file(spec, file_value, error);
    } else if (source == SOURCE_DEFAULT && spec->fallback) {
        buffer_format(&subject, "the default of --%s", spec->name);
        *value = option_from_text(spec, spec->fallback, error);
    }
    bool usable = *value || !subject.data;
    if (!usable) {
        error_set(error, ERROR_SETUP, "%s %s", subject.data, error->message);
    }
    buffer_free(&subject);
    free(variable);
    return usable;
}

static bool resolve(struct options *options, const struct option_spec *spec, const struct inputs *inputs,
                    struct error *error) {
    for (enum source source = SOURCE_FLAG; source < SOURCE_COUNT; source++) {
        json_t *stronger = options_value(options, spec->name);
        if (stronger && spec->kind != OPTION_PAIRS) {
            break;
        }
        json_t *value;
        if (!read_source(&value, spec, source, inputs, error)) {
            return false;
        }
        if (value) {
            if (stronger) {
                json_object_update(value, stronger);
            }
            json_object_set_new(options->values, spec->name, value);
        }
    }
    return true;
}

static bool take_file_keys(struct inputs *inputs, const struct program *program, json_t *file,
                           struct error *error) {
    const char *key;
    json_t *value;
    json_object_foreach (file, key, value) {
        const struct option_spec *spec = option_find(program, key);
        if (spec && (!option_is_shared(program, key) || option_is_named(spec, "config"))) {
            return error_set(error, ERROR_SETUP, "\"%s\" cannot be set in %s; give the flag --%s", key,
                             inputs->path, spec->name);
        }
        if (spec && json_object_get(inputs->file, spec->name)) {
            return error_set(error, ERROR_SETUP, "\"%s\" is in %s twice, once with underscores", spec->name,
                             inputs->path);
        }
        if (spec) {
            json_object_set(inputs->file, spec->name, value);
        } else if (!option_is_shared(program, key)) {
            return error_set(error, ERROR_SETUP, "unknown key \"%s\" in %s; did you mean \"%s\"?", key,
                             inputs->path, option_nearest(program, key, true));
        }
    }
    return true;
}

static bool read_file(struct options *options, struct inputs *inputs, const struct program *program,
                      struct error *error) {
    if (!resolve(options, option_find(program, "config"), inputs, error)) {
        return false;
    }
    inputs->path = json_string_value(options_value(options, "config"));
    if (!inputs->path) {
        return true;
    }
    json_t *file = file_read_json_with(inputs->path, JSON_REJECT_DUPLICATES, error);
    if (!file) {
        return false;
    }
    inputs->file = json_object();
    bool known = take_file_keys(inputs, program, file, error);
    json_decref(file);
    return known;
}

static void *own(struct options *options, void *allocation) {
    struct option_list *owned = &options->owned;
    owned->items = memory_grow(owned->items, &options->owned_capacity, owned->count + 1, sizeof(char *));
    owned->items[owned->count++] = allocation;
    return allocation;
}

/* An array's strings, or an object's KEY=VALUE. */
static struct option_list make_list(struct options *options, json_t *value) {
    size_t count = json_array_size(value) + json_object_size(value);
    struct option_list list = {.items = own(options, memory_new(count, sizeof(char *)))};
    size_t index;
    const char *key;
    json_t *item;
    json_array_foreach (value, index, item) {
        list.items[list.count++] = own(options, memory_copy_text(json_string_value(item)));
    }
    json_object_foreach (value, key, item) {
        list.items[list.count++] = own(options, memory_format("%s=%s", key, json_string_value(item)));
    }
    return list;
}

static void store(struct options *options, void *place, enum option_kind kind, json_t *value) {
    switch (kind) {
    case OPTION_SWITCH:
        *(bool *)place = json_is_true(value);
        break;
    case OPTION_INTEGER:
    case OPTION_CHOICE:
        *(int *)place = (int)json_integer_value(value);
        break;
    case OPTION_REAL:
        *(double *)place = json_real_value(value);
        break;
    case OPTION_TEXT:
        *(const char **)place = json_string_value(value);
        break;
    case OPTION_JSON: {
        struct buffer text = {0};
        wide_json_dump(&text, value, JSON_COMPACT);
        *(const char **)place = own(options, text.data);
        break;
    }
    case OPTION_LIST:
    case OPTION_PAIRS:
        *(struct option_list *)place = make_list(options, value);
        break;
    }
}

void options_store(struct options *owner, const struct options *options, const struct option_table *table) {
    for (const struct option_spec *spec = table->specs; spec < table->specs + table->count; spec++) {
        json_t *value = options_value(options, spec->name);
        if (value) {
            store(owner, (char *)table->target + spec->offset, spec->kind, value);
        }
    }
}

static void note_repeats(struct options *options, const struct option_spec *spec, const json_t *texts) {
    if (spec->kind == OPTION_LIST || spec->kind == OPTION_PAIRS) {
        return;
    }
    for (size_t i = 1; i < json_array_size(texts); i++) {
        if (!json_equal(json_array_get(texts, 0), json_array_get(texts, i))) {
            options->overridden.items[options->overridden.count++] = (char *)spec->name;
            return;
        }
    }
}

void options_warn_of_repeats(const struct options *options) {
    for (size_t i = 0; i < options->overridden.count; i++) {
        log_warning("--%s takes one value, and was given several; only the last counts",
                    options->overridden.items[i]);
    }
}

static bool fill_table(struct options *options, const struct option_table *table, const struct inputs *inputs,
                       struct error *error) {
    for (const struct option_spec *spec = table->specs; spec < table->specs + table->count; spec++) {
        if (!resolve(options, spec, inputs, error)) {
            return false;
        }
        note_repeats(options, spec, json_object_get(inputs->flags, spec->name));
    }
    if (table->target) {
        options_store(options, options, table);
    }
    return true;
}

static bool check_argument_count(const struct options *options, const struct program *program,
                                 char *const *words, struct error *error) {
    if (options->arguments.count <= program->max_arguments) {
        return true;
    }
    size_t position = 0;
    while (words[position] != options->arguments.items[program->max_arguments]) {
        position++;
    }
    return error_set(error, ERROR_SETUP,
                     "word %zu after \"%s\" belongs to no option; put quotes around a value with spaces. "
                     "Usage: %s %s",
                     position + 1, program->name, program->name, program->usage);
}

static void print_help(const struct program *program) {
    struct buffer help = {0};
    options_describe(&help, program);
    fputs(help.data, stdout);
    buffer_free(&help);
}

static enum options_result read_inputs(struct options *options, struct inputs *inputs,
                                       const struct program *program, char *const *words,
                                       struct error *error) {
    if (words[0] && strcmp(words[0], OPTIONS_COMPLETE_FLAG) == 0) {
        options_complete(program, words + 1);
        return OPTIONS_ANSWERED;
    }
    if (!option_read_flags(inputs->flags, &options->arguments, program, words, error)) {
        return OPTIONS_FAILED;
    }
    if (json_object_get(inputs->flags, "help")) {
        print_help(program);
        return OPTIONS_ANSWERED;
    }
    if (json_object_get(inputs->flags, "version")) {
        return OPTIONS_VERSION_ASKED;
    }
    bool valid = read_file(options, inputs, program, error);
    for (size_t i = 0; valid && i < program->table_count; i++) {
        valid = fill_table(options, &program->tables[i], inputs, error);
    }
    return valid && check_argument_count(options, program, words, error) ? OPTIONS_RUN : OPTIONS_FAILED;
}

enum options_result options_read(struct options *options, const struct program *program, char *const *words,
                                 struct error *error) {
    size_t word_count = 0;
    while (words[word_count]) {
        word_count++;
    }
    *options = (struct options){.values = json_object()};
    options->arguments.items = own(options, memory_new(word_count, sizeof(char *)));
    options->overridden.items = own(options, memory_new(word_count, sizeof(char *)));
    struct inputs inputs = {.flags = json_object()};
    enum options_result result = read_inputs(options, &inputs, program, words, error);
    json_decref(inputs.flags);
    json_decref(inputs.file);
    return result;
}

bool options_amend(struct options *options, const struct options *base, const struct option_table *tables,
                   size_t table_count, const json_t *changes, struct error *error) {
    *options = (struct options){.values = json_copy(base->values)};
    for (const struct option_table *table = tables; table < tables + table_count; table++) {
        for (const struct option_spec *spec = table->specs; spec < table->specs + table->count; spec++) {
            json_t *change = json_object_get(changes, spec->name);
            if (!change) {
                continue;
            }
            json_t *value = option_from_file(spec, change, error);
            if (!value) {
                return error_set(error, ERROR_SETUP, "--%s %s", spec->name, error->message);
            }
            json_object_set_new(options->values, spec->name, value);
            store(options, (char *)table->target + spec->offset, spec->kind, value);
        }
    }
    return true;
}

json_t *options_value(const struct options *options, const char *name) {
    return json_object_get(options->values, name);
}

void options_free(struct options *options) {
    for (size_t i = 0; i < options->owned.count; i++) {
        free(options->owned.items[i]);
    }
    free(options->owned.items);
    json_decref(options->values);
    *options = (struct options){0};
}
