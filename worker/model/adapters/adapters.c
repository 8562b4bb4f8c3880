#include "model/adapters/adapters.h"

#include <dirent.h>
#include <errno.h>
#include <math.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "hub/directory_source.h"
#include "model/adapters/adapters_internal.h"

enum {
    MAX_WEIGHT = 1000
};

static bool check_room(int count, struct error *error) {
    return count < MAX_ADAPTERS ||
           error_set(error, ERROR_SETUP, "there are more than %d adapters", MAX_ADAPTERS);
}

static bool read_name(char *name, const char *module, const struct adapter_list *list, struct error *error) {
    size_t length = strcspn(module, "=");
    if (length == 0 || module[length] == '\0' || module[length + 1] == '\0' || module[0] == '{') {
        return error_set(error, ERROR_SETUP, "each must be NAME=DIR");
    }
    memcpy(name, module, MIN(length, ADAPTER_NAME_SIZE - 1));
    if (length >= ADAPTER_NAME_SIZE || !text_is_printable(name)) {
        return error_set(error, ERROR_SETUP, "a name must be printable text of under %d bytes",
                         ADAPTER_NAME_SIZE);
    }
    for (int i = 0; i < list->count; i++) {
        if (strcmp(list->items[i].name, name) == 0) {
            return error_set(error, ERROR_SETUP, "two adapters are named %s", name);
        }
    }
    return true;
}

static bool add_named(struct adapters *adapters, const char *module, struct error *error) {
    struct adapter_list *list = &adapters->list;
    if (!check_room(list->count, error) || !read_name(list->items[list->count].name, module, list, error)) {
        return false;
    }
    struct lora *lora = &adapters->served[list->count++];
    if (!lora_read(lora, strchr(module, '=') + 1, adapters->wrapper, error)) {
        return false;
    }
    return !lora->score_head ||
           error_set(error, ERROR_SETUP,
                     "%s has its own score head, so it must be served with --adapters-dir", lora->directory);
}

static bool read_weight(double *weight, const char *variable, struct error *error) {
    const char *text = getenv(variable);
    char *end = NULL;
    *weight = text ? strtod(text, &end) : 1;
    bool is_number = !text || (end != text && end[strspn(end, " \t\r\n")] == '\0');
    return (is_number && fabs(*weight) <= MAX_WEIGHT) ||
           error_set(error, ERROR_SETUP,
                     "the variable %s is that adapter's weight, and must be from -%d to %d", variable,
                     MAX_WEIGHT, MAX_WEIGHT);
}

static bool is_adapter(const char *directory) {
    return DIRECTORY_SOURCE_OPS.has(DIRECTORY_SOURCE(directory), LORA_CONFIG_FILE);
}

static bool add_source(struct adapters *adapters, const char *path, const char *name, struct error *error) {
    if (!is_adapter(path)) {
        log_info("%s is passed over: it is not a folder with " LORA_CONFIG_FILE, path);
        return true;
    }
    if (!check_room(adapters->source_count, error)) {
        return false;
    }
    int index = adapters->source_count++;
    if (!read_weight(&adapters->weights[index], name, error) ||
        !lora_read(&adapters->sources[index], path, adapters->wrapper, error)) {
        return false;
    }
    log_info("merging the adapter %s with the weight %g", name, adapters->weights[index]);
    return true;
}

/* A Kubernetes volume has each entry a second time, under a hidden name. */
static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

/* The order shows in the merged bits, so it must not follow the locale. */
static int compare_bytes(const struct dirent **left, const struct dirent **right) {
    return strcmp((*left)->d_name, (*right)->d_name);
}

static bool add_sources(struct adapters *adapters, const char *directory, struct error *error) {
    if (is_adapter(directory)) {
        return error_set(error, ERROR_SETUP, "%s is an adapter itself; give the folder that holds it",
                         directory);
    }
    struct dirent **entries = NULL;
    int count = scandir(directory, &entries, is_visible, compare_bytes);
    if (count < 0) {
        return error_set(error, ERROR_SETUP, "cannot read %s: %s", directory, strerror(errno));
    }
    bool added = true;
    for (int i = 0; i < count; i++) {
        char *path = memory_format("%s/%s", directory, entries[i]->d_name);
        added = added && add_source(adapters, path, entries[i]->d_name, error);
        free(path);
        free(entries[i]);
    }
    free(entries);
    return added;
}

static bool add_merged(struct adapters *adapters, const struct adapter_settings *settings,
                       struct error *error) {
    struct adapter_list *list = &adapters->list;
    if (!add_sources(adapters, settings->directory, error)) {
        return false;
    }
    if (adapters->source_count == 0) {
        log_warning("%s has no adapters; serving the base model", settings->directory);
        return true;
    }
    if (!check_room(list->count, error)) {
        return false;
    }
    list->merged = ++list->count;
    return lora_merge(&adapters->served[list->merged - 1], adapters->sources, adapters->weights,
                      adapters->source_count, settings->combination, error);
}

static void complete_list(struct adapters *adapters) {
    for (int i = 0; i < adapters->list.count; i++) {
        const struct lora *lora = &adapters->served[i];
        adapters->list.items[i].digest = lora_digest(lora);
        for (size_t j = 0; j < lora->layer_count; j++) {
            const struct lora_layer *layer = &lora->layers[j];
            size_t rank = roundup(layer->rank, TERM_UNIT);
            adapters->list.bytes += rank * ((size_t)layer->inputs + layer->outputs) * sizeof(uint16_t);
        }
    }
}

struct adapters *adapters_open(const struct adapter_settings *settings, const struct wrapper *wrapper,
                               struct error *error) {
    struct adapters *adapters = memory_new(1, sizeof *adapters);
    adapters->wrapper = wrapper;
    bool opened = true;
    for (size_t i = 0; opened && i < settings->module_count; i++) {
        opened = add_named(adapters, settings->modules[i], error) || error_prefix(error, "--lora-modules");
    }
    if (opened && settings->directory) {
        opened = add_merged(adapters, settings, error) || error_prefix(error, "--adapters-dir");
    }
    if (!opened) {
        adapters_close(adapters);
        return NULL;
    }
    complete_list(adapters);
    return adapters;
}

void adapters_close(struct adapters *adapters) {
    for (int i = 0; adapters && i < MAX_ADAPTERS; i++) {
        lora_free(&adapters->served[i]);
        lora_free(&adapters->sources[i]);
    }
    free(adapters);
}

const struct adapter_list *adapters_list(const struct adapters *adapters) {
    return &adapters->list;
}

const char *adapters_last_directory(const struct adapters *adapters) {
    return adapters->source_count > 0 ? adapters->sources[adapters->source_count - 1].directory : NULL;
}

const struct stored_tensor *adapters_score_head(const struct adapters *adapters) {
    return adapters->list.merged ? adapters->served[adapters->list.merged - 1].score_head : NULL;
}
