#include "hub/directory_source.h"

#include <dirent.h>
#include <fnmatch.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/wide_json.h"

const char *const FILE_WEIGHTS[] = {
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    NULL,
};

static const struct {
    const char *pattern;
    const char *advice;
} FOREIGN_FORMATS[] = {
    {"*.gguf", "give --model the GGUF file itself"},
    {"adapter_config.json", "a LoRA adapter is not a whole model; merge it into its base model with PEFT"},
    {"consolidated*", "weights in their maker's own format are not supported; use the transformers edition"},
};

static char *locate(const struct checkpoint_source *source, const char *name) {
    return memory_format("%s/%s", source->path, name);
}

static bool has(const struct checkpoint_source *source, const char *name) {
    char *path = locate(source, name);
    bool exists = file_exists(path) || (source->starts && map_get(source->starts, name, strlen(name)));
    free(path);
    return exists;
}

static bool read_text(const struct checkpoint_source *source, const char *name, struct buffer *out,
                      struct error *error) {
    char *path = locate(source, name);
    bool read = file_read_text(out, path, error);
    free(path);
    return read;
}

static json_t *read_json(const struct checkpoint_source *source, const char *name, size_t flags,
                         struct error *error) {
    char *path = locate(source, name);
    json_t *object =
        file_exists(path) ? file_read_json_with(path, flags | WIDE_JSON_INFINITY, error) : json_object();
    free(path);
    return object;
}

/* One printable path component, which cannot lead out of its folder. */
static bool is_plain_name(const char *name) {
    for (const char *at = name; *at; at++) {
        if (*at == '/' || *at < ' ' || *at > '~') {
            return false;
        }
    }
    return name[0] != '\0' && name[0] != '.';
}

const char *directory_source_advice(const char *name) {
    for (size_t i = 0; i < COUNT_OF(FOREIGN_FORMATS); i++) {
        if (fnmatch(FOREIGN_FORMATS[i].pattern, name, 0) == 0) {
            return FOREIGN_FORMATS[i].advice;
        }
    }
    return NULL;
}

bool directory_source_report_missing(const char *directory, const char *name, struct error *error) {
    const char *advice = NULL;
    DIR *folder = opendir(directory);
    if (folder) {
        for (struct dirent *entry = readdir(folder); entry && !advice; entry = readdir(folder)) {
            advice = directory_source_advice(entry->d_name);
        }
        closedir(folder);
    }
    return error_set(error, ERROR_SETUP, "%s has no %s: %s", directory, name,
                     advice ? advice : "give --model the folder of a whole Hugging Face checkpoint");
}

static bool add_shards(json_t *files, json_t *weight_map, struct error *error) {
    if (json_object_size(weight_map) == 0) {
        return error_set(error, ERROR_SETUP, "weight_map must be an object that names each tensor's file");
    }
    const char *tensor = NULL;
    json_t *file = NULL;
    json_object_foreach (weight_map, tensor, file) {
        if (!json_is_string(file) || !is_plain_name(json_string_value(file))) {
            return error_set(error, ERROR_SETUP, "the file of %s must be a plain name in the same folder",
                             tensor);
        }
        json_object_set_new(files, json_string_value(file), json_true());
    }
    return true;
}

bool directory_source_is_index(const char *name) {
    return fnmatch("*.index.json", name, 0) == 0;
}

static json_t *list_weights(const struct checkpoint_source *source, struct error *error) {
    const char *const *name = FILE_WEIGHTS;
    while (*name && !has(source, *name)) {
        name++;
    }
    if (!*name) {
        directory_source_report_missing(source->path,
                                        "model.safetensors or pytorch_model.bin, whole or in shards", error);
        return NULL;
    }
    if (!directory_source_is_index(*name)) {
        return json_pack("{sb}", *name, true);
    }
    json_t *index = read_json(source, *name, 0, error);
    json_t *files = index ? json_object() : NULL;
    if (index && !add_shards(files, json_object_get(index, "weight_map"), error)) {
        checkpoint_source_prefix_error(source, *name, error);
        json_decref(files);
        files = NULL;
    }
    json_decref(index);
    return files;
}

static void close_source(struct checkpoint_source *source) {
    free((char *)source->path);
    free(source);
}

const struct checkpoint_source_ops DIRECTORY_SOURCE_OPS = {
    .has = has,
    .locate = locate,
    .read_text = read_text,
    .read_json = read_json,
    .list_weights = list_weights,
    .close = close_source,
};

struct checkpoint_source *directory_source_new(char *path) {
    return memory_copy(DIRECTORY_SOURCE(path), sizeof(struct checkpoint_source));
}
