/* The checkpoint source that is a folder, as transformers saves it. */
#pragma once

#include "hub/checkpoint_source.h"

extern const struct checkpoint_source_ops DIRECTORY_SOURCE_OPS;

/* One that lasts to the end of the block, borrows `path`, and is not closed. */
#define DIRECTORY_SOURCE(path) (&(const struct checkpoint_source){&DIRECTORY_SOURCE_OPS, path})

/* One to close, which takes over `path`. */
struct checkpoint_source *directory_source_new(char *path);

/* The files that hold or list the weights, the preferred first; ends with NULL. */
extern const char *const FILE_WEIGHTS[];

bool directory_source_is_index(const char *name);

/* What to do about a model that comes as a file of this name; NULL unless it is a format that we refuse. */
const char *directory_source_advice(const char *name);

/* Says that the folder lacks `name`, and what it holds instead. Returns false. */
bool directory_source_report_missing(const char *directory, const char *name, struct error *error);
