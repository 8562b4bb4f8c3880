#include "hub/model_files.h"

#include <dirent.h>
#include <fnmatch.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"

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
    {"*.gguf", "GGUF files are not supported; use the safetensors checkpoint that they were made from"},
    {"adapter_config.json", "a LoRA adapter is not a whole model; merge it into its base model with PEFT"},
    {"consolidated*", "weights in their maker's own format are not supported; use the transformers edition"},
};

bool model_files_has(const char *directory, const char *name) {
    char *path = memory_format("%s/%s", directory, name);
    bool exists = file_exists(path);
    free(path);
    return exists;
}

bool model_files_has_tokenizer(const char *directory) {
    return model_files_has(directory, FILE_TOKENIZER) ||
           (model_files_has(directory, FILE_VOCABULARY) && model_files_has(directory, FILE_MERGES));
}

bool model_files_is_plain_name(const char *name) {
    for (const char *at = name; *at; at++) {
        if (*at == '/' || *at < ' ' || *at > '~') {
            return false;
        }
    }
    return name[0] != '\0' && name[0] != '.';
}

const char *model_files_advice(const char *name) {
    for (size_t i = 0; i < COUNT_OF(FOREIGN_FORMATS); i++) {
        if (fnmatch(FOREIGN_FORMATS[i].pattern, name, 0) == 0) {
            return FOREIGN_FORMATS[i].advice;
        }
    }
    return NULL;
}

bool model_files_report_missing(const char *directory, const char *name, struct error *error) {
    const char *advice = NULL;
    DIR *folder = opendir(directory);
    if (folder) {
        for (struct dirent *entry = readdir(folder); entry && !advice; entry = readdir(folder)) {
            advice = model_files_advice(entry->d_name);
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
        if (!json_is_string(file) || !model_files_is_plain_name(json_string_value(file))) {
            return error_set(error, ERROR_SETUP, "the file of %s must be a plain name in the same folder",
                             tensor);
        }
        json_object_set_new(files, json_string_value(file), json_true());
    }
    return true;
}

static json_t *read_shard_names(const char *index_path, struct error *error) {
    json_t *index = file_read_json(index_path, error);
    if (!index) {
        return NULL;
    }
    json_t *files = json_object();
    if (!add_shards(files, json_object_get(index, "weight_map"), error)) {
        error_prefix(error, "%s", index_path);
        json_decref(files);
        files = NULL;
    }
    json_decref(index);
    return files;
}

json_t *model_files_of_weights(const char *directory, struct error *error) {
    const char *const *name = FILE_WEIGHTS;
    while (*name && !model_files_has(directory, *name)) {
        name++;
    }
    if (!*name) {
        model_files_report_missing(directory, "model.safetensors or pytorch_model.bin, whole or in shards",
                                   error);
        return NULL;
    }
    if (fnmatch("*.index.json", *name, 0) != 0) {
        return json_pack("{sb}", *name, true);
    }
    char *index_path = memory_format("%s/%s", directory, *name);
    json_t *files = read_shard_names(index_path, error);
    free(index_path);
    return files;
}
