/* Which files a checkpoint's folder has. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

#define LAYOUT_CONFIG "config.json"
#define LAYOUT_WEIGHTS "model.safetensors"
#define LAYOUT_INDEX "model.safetensors.index.json"

bool layout_has(const char *directory, const char *name);

/* Whether `name` is one printable path component, which cannot lead out of its folder. */
bool layout_is_plain_name(const char *name);

/* The plain names of the files with the weights, as the keys of an object. Shards need not exist. */
json_t *layout_weight_files(const char *directory, struct error *error);

/* What to do about a model that comes as a file of this name; NULL unless it is a format that we refuse. */
const char *layout_advice(const char *name);

/* Says that the folder lacks `name`, and what it holds instead. Returns false. */
bool layout_report_missing(const char *directory, const char *name, struct error *error);
