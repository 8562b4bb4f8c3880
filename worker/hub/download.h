/* Brings one file from the hub to disk. */
#pragma once

#include "hub/remote.h"

/* Bytes gather in PATH.incomplete, where a later call finds them; `path` appears only once they match the
 * file's hash. The caller keeps other processes away from both. */
bool download_file(struct remote *remote, const struct remote_file *file, const char *path,
                   struct error *error);

/* Says that `path` cannot be written, from errno, and what to do. Returns false. */
bool download_report_unwritable(const char *path, struct error *error);
