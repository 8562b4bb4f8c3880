/* The checkpoint source that is a GGUF file, or the files that one was split into. */
#pragma once

#include "base/mapped_file.h"
#include "hub/checkpoint_source.h"
#include "hub/gguf/architecture.h"

enum {
    GGUF_MAX_PARTS = 1024
};

struct gguf_source {
    struct checkpoint_source base;
    struct gguf_header header; /* the first file's, with the tensors of them all */
    const struct gguf_architecture *architecture;
    json_t *config;
    struct mapped_file *files; /* none if it was made of the files' starts */
    int file_count;
    size_t size; /* of them all */
};

/* `path` may name any of a split model's files. */
struct checkpoint_source *gguf_source_open(const char *path, struct error *error);

/* For checks before a download: `starts` [count] hold the files' headers, and outlive the source. */
struct checkpoint_source *gguf_source_of_starts(const char *path, const struct byte_range *starts, int count,
                                                struct error *error);

/* NULL for a source of another kind. */
const struct gguf_source *gguf_source_of(const struct checkpoint_source *source);

/* A split model's files are named STEM-00001-of-00003.gguf and so on. 1 for any other name. */
int gguf_part_count(const char *name);

/* The name of the file `part`, from 0, of the same model, for the caller to free. */
char *gguf_part_name(const char *name, int part);
