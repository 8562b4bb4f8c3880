/* One model's part of the Hugging Face cache, laid out and locked as the Python client does it:
 *
 *     models--OWNER--NAME/blobs/HASH               a file's bytes
 *                         snapshots/COMMIT/FILE    a link to a blob
 *                         .no_exist/COMMIT/FILE    empty: that commit has no such file
 *                         refs/REVISION            the commit of a branch or tag
 *     .locks/models--OWNER--NAME/HASH.lock
 *
 * The caller has checked that no name can lead out of these folders.
 */
#pragma once

#include "hub/remote.h"

struct hub_cache {
    char *folder;
    char *locks;
};

/* Up to `max_parts` names joined by slashes, none of which can lead out of a folder. */
bool hub_cache_takes_name(const char *text, int max_parts);

struct hub_cache hub_cache_new(const char *cache_root, const char *model);
void hub_cache_free(struct hub_cache *cache);

/* Says that a worker that is offline cannot go on. Returns false. */
bool hub_cache_report_incomplete(const struct hub_cache *cache, struct error *error);

/* The commit that `revision` is, or last stood for. False when the cache does not know. */
bool hub_cache_find_commit(const struct hub_cache *cache, char commit[COMMIT_DIGITS + 1],
                           const char *revision);
bool hub_cache_save_commit(const struct hub_cache *cache, const char *revision, const char *commit,
                           struct error *error);

/* The commit's folder, for the caller to free. It may not exist. */
char *hub_cache_snapshot(const struct hub_cache *cache, const char *commit);

/* Whether the snapshot has the file, or the commit is known to lack it. */
bool hub_cache_knows(const struct hub_cache *cache, const char *commit, const char *name);

/* Puts the file in the snapshot, downloading it unless its blob is there; or notes that it does not exist.
 * Waits for any other process that is downloading it. */
bool hub_cache_add(const struct hub_cache *cache, struct remote *remote, const struct remote_file *file,
                   const char *commit, struct error *error);
