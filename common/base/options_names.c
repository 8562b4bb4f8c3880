#include <ctype.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/options_parts.h"
#include "base/text.h"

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

const struct option_table OPTIONS_BUILT_IN = {"General", BUILT_IN_SPECS, COUNT_OF(BUILT_IN_SPECS)};

const struct option_spec *option_at(const struct program *program, size_t index) {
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

const struct option_spec *option_find_short(const struct program *program, char letter) {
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
