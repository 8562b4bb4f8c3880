#include "hub/gguf/gguf_source.h"

#include <fnmatch.h>

#include "base/memory.h"
#include "hub/gguf/gguf_config.h"
#include "hub/gguf/gguf_tokenizer.h"

#define FILE_TOKENIZER_CONFIG "tokenizer_config.json"
#define PART_ENDING "-00001-of-00001.gguf"
#define FIVE_DIGITS "[0-9][0-9][0-9][0-9][0-9]"

static const char *const TEMPLATES[][2] = {
    {"chat_template.jinja", "tokenizer.chat_template"},
    {"additional_chat_templates/tool_use.jinja", "tokenizer.chat_template.tool_use"},
};

int gguf_part_count(const char *name) {
    bool is_part = fnmatch("*-" FIVE_DIGITS "-of-" FIVE_DIGITS ".gguf", name, 0) == 0;
    long count = is_part ? strtol(strrchr(name, '-') + 1, NULL, 10) : 1;
    return (int)MIN(MAX(count, 1), GGUF_MAX_PARTS);
}

char *gguf_part_name(const char *name, int part) {
    int count = gguf_part_count(name);
    if (count == 1) {
        return memory_copy_text(name);
    }
    return memory_format("%.*s-%05d-of-%05d.gguf", (int)(strlen(name) - strlen(PART_ENDING)), name, part + 1,
                         count);
}

/* NULL unless the file has it. */
static const json_t *find_template(const struct checkpoint_source *source, const char *name) {
    for (size_t i = 0; i < COUNT_OF(TEMPLATES); i++) {
        if (strcmp(name, TEMPLATES[i][0]) == 0) {
            return json_object_get(gguf_source_of(source)->header.metadata, TEMPLATES[i][1]);
        }
    }
    return NULL;
}

static bool has(const struct checkpoint_source *source, const char *name) {
    return strcmp(name, FILE_CONFIG) == 0 || strcmp(name, FILE_GENERATION_CONFIG) == 0 ||
           strcmp(name, FILE_TOKENIZER) == 0 || strcmp(name, FILE_TOKENIZER_CONFIG) == 0 ||
           find_template(source, name);
}

static char *locate(const struct checkpoint_source *source, const char *name) {
    (void)name;
    return memory_copy_text(source->path);
}

static bool read_text(const struct checkpoint_source *source, const char *name, struct buffer *out,
                      struct error *error) {
    if (strcmp(name, FILE_TOKENIZER) == 0) {
        gguf_tokenizer_write(out, &gguf_source_of(source)->header);
        return true;
    }
    const json_t *template = find_template(source, name);
    if (!json_is_string(template)) {
        return error_set(error, ERROR_SETUP, "%s has no text for %s", source->path, name);
    }
    buffer_append(out, json_string_value(template), json_string_length(template));
    return true;
}

static json_t *read_json(const struct checkpoint_source *source, const char *name, size_t flags,
                         struct error *error) {
    (void)flags;
    (void)error;
    const struct gguf_source *gguf = gguf_source_of(source);
    if (strcmp(name, FILE_CONFIG) == 0) {
        return json_deep_copy(gguf->config);
    }
    if (strcmp(name, FILE_GENERATION_CONFIG) == 0) {
        return gguf_generation_config(&gguf->header);
    }
    return strcmp(name, FILE_TOKENIZER_CONFIG) == 0 ? gguf_tokenizer_config(&gguf->header) : json_object();
}

static void close_source(struct checkpoint_source *source) {
    struct gguf_source *gguf = (struct gguf_source *)source;
    json_decref(gguf->config);
    gguf_header_free(&gguf->header);
    for (int i = 0; i < gguf->file_count; i++) {
        mapped_file_close(&gguf->files[i]);
    }
    free(gguf->files);
    free((char *)source->path);
    free(gguf);
}

static const struct checkpoint_source_ops OPS = {
    .has = has,
    .locate = locate,
    .read_text = read_text,
    .read_json = read_json,
    .close = close_source,
};

const struct gguf_source *gguf_source_of(const struct checkpoint_source *source) {
    return source->ops == &OPS ? (const struct gguf_source *)source : NULL;
}

static bool check_part(const struct gguf_header *header, int part, int count, struct error *error) {
    json_int_t own_part = json_integer_value(json_object_get(header->metadata, "split.no"));
    json_int_t own_count = MAX(json_integer_value(json_object_get(header->metadata, "split.count")), 1);
    return (own_part == part && own_count == count) ||
           error_set(error, ERROR_SETUP,
                     "its name does not say that it is part %d of %d; keep a split model's files together, "
                     "under their own names",
                     (int)(uint16_t)own_part + 1, (int)(uint16_t)own_count);
}

static bool add_part(struct gguf_header *whole, struct byte_range bytes, int part, int count,
                     struct error *error) {
    if (part == 0) {
        return gguf_header_read(whole, bytes, error) && check_part(whole, part, count, error);
    }
    struct gguf_header header = {0};
    bool valid = gguf_header_read(&header, bytes, error) && check_part(&header, part, count, error);
    for (size_t i = 0; valid && i < header.tensor_count; i++) {
        whole->tensors = memory_grow(whole->tensors, &whole->tensor_capacity, whole->tensor_count + 1,
                                     sizeof *whole->tensors);
        whole->tensors[whole->tensor_count++] = header.tensors[i];
    }
    gguf_header_free(&header);
    return valid;
}

/* With no `starts`, it maps the files. */
static bool read_parts(struct gguf_source *gguf, const struct byte_range *starts, int count,
                       struct error *error) {
    gguf->files = starts ? NULL : memory_new(count, sizeof *gguf->files);
    bool valid = true;
    for (int part = 0; valid && part < count; part++) {
        char *path = gguf_part_name(gguf->base.path, part);
        valid = starts || mapped_file_open(&gguf->files[gguf->file_count++], memory_copy_text(path), error);
        struct byte_range bytes = starts ? starts[part] : gguf->files[part].bytes;
        gguf->size += bytes.size;
        valid =
            (valid && add_part(&gguf->header, bytes, part, count, error)) || error_prefix(error, "%s", path);
        free(path);
    }
    return valid;
}

static bool describe(struct gguf_source *gguf, struct error *error) {
    gguf->architecture = gguf_architecture_find(&gguf->header, error);
    gguf->config = gguf->architecture ? gguf_config_make(gguf->architecture, &gguf->header, error) : NULL;
    return (gguf->config && gguf_tokenizer_check(&gguf->header, error)) ||
           error_prefix(error, "%s", gguf->base.path);
}

struct checkpoint_source *gguf_source_of_starts(const char *path, const struct byte_range *starts, int count,
                                                struct error *error) {
    struct gguf_source *gguf = memory_new(1, sizeof *gguf);
    gguf->base = (struct checkpoint_source){&OPS, gguf_part_name(path, 0)};
    if (!read_parts(gguf, starts, count, error) || !describe(gguf, error)) {
        close_source(&gguf->base);
        return NULL;
    }
    return &gguf->base;
}

struct checkpoint_source *gguf_source_open(const char *path, struct error *error) {
    return gguf_source_of_starts(path, NULL, gguf_part_count(path), error);
}
