/* The error for a column that the input lacks. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* Returns false, with an error that names the nearest of `names`, an array of strings. */
bool columns_report_missing(const char *wanted, const json_t *names, struct error *error);
