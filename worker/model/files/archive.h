/* Finds the entries of a zip file where they lie. libzip can only copy them out, which would put the weights
 * in memory twice. */
#pragma once

#include "base/cursor.h"
#include "base/error.h"
#include "base/map.h"

bool archive_is_zip(struct byte_range file);

/* Fills an empty map from each entry's name, less its first folder, to a struct byte_range in `file`. The
 * caller frees the map and its values, on failure too. A compressed entry is an error. */
bool archive_list(struct map *entries, struct byte_range file, struct error *error);
