#include "hub/hub_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "hub/download.h"

#define SNAPSHOTS "snapshots"
#define ABSENCES ".no_exist"

struct hub_cache hub_cache_new(const char *cache_root, const char *model) {
    const char *slash = strchr(model, '/');
    char *name = slash ? memory_format("models--%.*s--%s", (int)(slash - model), model, slash + 1)
                       : memory_format("models--%s", model);
    struct hub_cache hub_cache = {memory_format("%s/%s", cache_root, name),
                                  memory_format("%s/.locks/%s", cache_root, name)};
    free(name);
    return hub_cache;
}

void hub_cache_free(struct hub_cache *hub_cache) {
    free(hub_cache->folder);
    free(hub_cache->locks);
}

static char *entry_path(const struct hub_cache *hub_cache, const char *kind, const char *commit,
                        const char *name) {
    return memory_format("%s/%s/%s/%s", hub_cache->folder, kind, commit, name);
}

static bool make_parents(const char *path, struct error *error) {
    bool made = true;
    for (const char *slash = strchr(path + 1, '/'); made && slash; slash = strchr(slash + 1, '/')) {
        char *parent = memory_copy(path, slash - path);
        made = mkdir(parent, 0777) == 0 || errno == EEXIST || download_report_unwritable(parent, error);
        free(parent);
    }
    return made;
}

static bool write_text(const char *path, const char *text, struct error *error) {
    if (!make_parents(path, error)) {
        return false;
    }
    FILE *file = fopen(path, "we");
    if (!file) {
        return download_report_unwritable(path, error);
    }
    bool written = fputs(text, file) >= 0;
    return (fclose(file) == 0 && written) || download_report_unwritable(path, error);
}

static bool wait_for_lock(int descriptor, const char *subject) {
    if (flock(descriptor, LOCK_EX | LOCK_NB) == 0) {
        return true;
    }
    log_info("waiting for another process that is writing %s", subject);
    return flock(descriptor, LOCK_EX) == 0;
}

/* Returns a descriptor that holds the lock until it is closed, or -1. */
static int take_lock(const struct hub_cache *hub_cache, const char *key, const char *subject,
                     struct error *error) {
    char *path = memory_format("%s/%s.lock", hub_cache->locks, key);
    int descriptor = -1;
    if (make_parents(path, error)) {
        descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        if (descriptor < 0) {
            download_report_unwritable(path, error);
        } else if (!wait_for_lock(descriptor, subject)) {
            download_report_unwritable(path, error);
            close(descriptor);
            descriptor = -1;
        }
    }
    free(path);
    return descriptor;
}

bool hub_cache_find_commit(const struct hub_cache *hub_cache, char commit[COMMIT_DIGITS + 1],
                           const char *revision) {
    char *path = memory_format("%s/refs/%s", hub_cache->folder, revision);
    struct buffer saved = {0};
    struct error unknown;
    const char *found = revision;
    if (!remote_is_hex(revision, COMMIT_DIGITS) && file_read_text(&saved, path, &unknown)) {
        buffer_truncate(&saved, strcspn(buffer_text(&saved), "\r\n"));
        found = buffer_text(&saved);
    }
    bool known = remote_is_hex(found, COMMIT_DIGITS);
    snprintf(commit, COMMIT_DIGITS + 1, "%s", found);
    buffer_free(&saved);
    free(path);
    return known;
}

bool hub_cache_save_commit(const struct hub_cache *hub_cache, const char *revision, const char *commit,
                           struct error *error) {
    if (strcmp(revision, commit) == 0) {
        return true;
    }
    int lock = take_lock(hub_cache, "refs", revision, error);
    if (lock < 0) {
        return false;
    }
    char *draft = memory_format("%s/ref.incomplete", hub_cache->folder);
    char *path = memory_format("%s/refs/%s", hub_cache->folder, revision);
    bool saved = write_text(draft, commit, error) && make_parents(path, error) &&
                 (rename(draft, path) == 0 || download_report_unwritable(path, error));
    free(path);
    free(draft);
    close(lock);
    return saved;
}

char *hub_cache_snapshot(const struct hub_cache *hub_cache, const char *commit) {
    return memory_format("%s/" SNAPSHOTS "/%s", hub_cache->folder, commit);
}

bool hub_cache_knows(const struct hub_cache *hub_cache, const char *commit, const char *name) {
    char *link = entry_path(hub_cache, SNAPSHOTS, commit, name);
    char *absence = entry_path(hub_cache, ABSENCES, commit, name);
    bool known = file_exists(link) || file_exists(absence);
    free(absence);
    free(link);
    return known;
}

static bool link_blob(const char *link, const struct remote_file *file, struct error *error) {
    /* Another worker may be reading through a link that works, so only a dangling one is replaced. */
    if (file_exists(link)) {
        return true;
    }
    unlink(link);
    char *target = memory_format("%s../../blobs/%s", strchr(file->name, '/') ? "../" : "", file->hash);
    bool linked =
        make_parents(link, error) && (symlink(target, link) == 0 || download_report_unwritable(link, error));
    free(target);
    return linked;
}

static bool add_existing(const struct hub_cache *hub_cache, struct remote *remote,
                         const struct remote_file *file, const char *link, struct error *error) {
    int lock = take_lock(hub_cache, file->hash, file->name, error);
    if (lock < 0) {
        return false;
    }
    char *blob = memory_format("%s/blobs/%s", hub_cache->folder, file->hash);
    bool present =
        file_exists(blob) || (make_parents(blob, error) && download_file(remote, file, blob, error));
    bool added = present && link_blob(link, file, error);
    free(blob);
    close(lock);
    return added;
}

bool hub_cache_add(const struct hub_cache *hub_cache, struct remote *remote, const struct remote_file *file,
                   const char *commit, struct error *error) {
    char *path = entry_path(hub_cache, file->exists ? SNAPSHOTS : ABSENCES, commit, file->name);
    bool added =
        file->exists ? add_existing(hub_cache, remote, file, path, error) : write_text(path, "", error);
    free(path);
    return added;
}
