#include "hub/hub_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"

/* ---- Downloading one blob. ---- */

enum {
    CHUNK_BYTES = 1 << 20,
    BAR_INTERVAL_MS = 100,
    LINE_INTERVAL_MS = 15000,
    SMALLEST_ANNOUNCED_BYTES = 1000000,
};

/* Shown on standard error: a bar on a terminal, and otherwise a few lines in the log. */
struct progress {
    const char *name;
    int64_t total_bytes;
    int64_t first_bytes;
    int64_t started_ms;
    int64_t shown_ms;
    bool on_terminal;
};

static const char FULL_BAR[] = "####################";

static double megabytes(int64_t bytes) {
    return (double)bytes / 1e6;
}

/* `name` is printable, and outlives the progress. */
static struct progress progress_start(const char *name, int64_t done_bytes, int64_t total_bytes) {
    int64_t now_ms = clock_monotonic_ms();
    bool on_terminal = isatty(STDERR_FILENO);
    if (!on_terminal && total_bytes >= SMALLEST_ANNOUNCED_BYTES) {
        log_info("%s: %.0f MB to download", name, megabytes(total_bytes - done_bytes));
    }
    return (struct progress){
        .name = name,
        .total_bytes = total_bytes,
        .first_bytes = done_bytes,
        .started_ms = now_ms,
        .shown_ms = now_ms,
        .on_terminal = on_terminal,
    };
}

static void show(struct progress *progress, int64_t done_bytes) {
    progress->shown_ms = clock_monotonic_ms();
    double share = progress->total_bytes > 0 ? (double)done_bytes / (double)progress->total_bytes : 1;
    double seconds = (double)MAX(progress->shown_ms - progress->started_ms, 1) / 1000;
    double rate = megabytes(MAX(done_bytes - progress->first_bytes, 0)) / seconds;
    char figures[64];
    snprintf(figures, sizeof figures, "%3d%% of %.1f MB, %.0f MB/s", (int)(100 * share),
             megabytes(progress->total_bytes), rate);
    if (progress->on_terminal) {
        int width = sizeof FULL_BAR - 1;
        fprintf(stderr, "\r%-24.24s [%-*.*s] %s\033[K", progress->name, width, (int)(share * width), FULL_BAR,
                figures);
    } else {
        log_info("%s: %s", progress->name, figures);
    }
}

static void progress_update(struct progress *progress, int64_t done_bytes) {
    if (clock_monotonic_ms() - progress->shown_ms >=
        (progress->on_terminal ? BAR_INTERVAL_MS : LINE_INTERVAL_MS)) {
        show(progress, done_bytes);
    }
}

static void progress_end(struct progress *progress, int64_t done_bytes) {
    if (progress->on_terminal) {
        show(progress, done_bytes);
        fputc('\n', stderr);
    }
}

struct download {
    struct remote *remote;
    const struct remote_file *file;
    char *partial_path;
    int descriptor; /* appends */
    int64_t length;
    struct progress progress;
};

/* Says that `path` cannot be written, from errno, and what to do. Returns false. */
static bool report_unwritable(const char *path, struct error *error) {
    return error_set(error, ERROR_SETUP, "cannot write %s: %s; mend that, or give another --download-dir",
                     path, strerror(errno));
}

static bool append(void *context, const char *data, size_t size, struct error *error) {
    struct download *download = context;
    if ((int64_t)size > download->file->size - download->length) {
        return error_set(error, ERROR_SETUP, "the server sent more of %s than its size; check HF_ENDPOINT",
                         download->file->name);
    }
    for (size_t written = 0; written < size;) {
        ssize_t count = write(download->descriptor, data + written, size - written);
        if (count < 0) {
            return report_unwritable(download->partial_path, error);
        }
        written += count;
        download->length += count;
    }
    progress_update(&download->progress, download->length);
    return true;
}

static bool discard(struct download *download, struct error *error) {
    download->length = 0;
    return ftruncate(download->descriptor, 0) == 0 || report_unwritable(download->partial_path, error);
}

static bool check_room(const struct download *download, struct error *error) {
    struct statvfs disk;
    double needed_mb = (double)(download->file->size - download->length) / 1e6;
    /* Some network file systems report no size. */
    if (fstatvfs(download->descriptor, &disk) != 0 || disk.f_blocks == 0) {
        return true;
    }
    double free_mb = (double)disk.f_bavail * (double)disk.f_frsize / 1e6;
    return needed_mb <= free_mb ||
           error_set(error, ERROR_SETUP,
                     "%s needs %.0f MB, and the cache's disk has %.0f MB free; make room, or give another "
                     "--download-dir",
                     download->file->name, needed_mb, free_mb);
}

/* Only tries that get no further than any before them count as failures. */
static bool receive_with_retries(struct download *download, struct error *error) {
    int64_t furthest = download->length;
    int failures = 0;
    while (download->length < download->file->size) {
        enum transfer outcome =
            remote_read(download->remote, download->file, download->length, append, download, error);
        if (outcome == TRANSFER_DONE || outcome == TRANSFER_FAILED) {
            return outcome == TRANSFER_DONE;
        }
        failures = download->length > furthest ? 1 : failures + 1;
        furthest = MAX(furthest, download->length);
        if ((outcome == TRANSFER_NO_RANGES && !discard(download, error)) ||
            !remote_wait_to_retry(download->remote, failures, error)) {
            return false;
        }
    }
    return true;
}

static bool receive_rest(struct download *download, struct error *error) {
    if (!check_room(download, error)) {
        return false;
    }
    download->progress = progress_start(download->file->name, download->length, download->file->size);
    bool received = receive_with_retries(download, error);
    progress_end(&download->progress, download->length);
    return received;
}

static bool matches_hash(const struct download *download) {
    bool is_git_blob = strlen(download->file->hash) == SHA1_DIGITS;
    EVP_MD_CTX *hasher = EVP_MD_CTX_new();
    EVP_DigestInit(hasher, is_git_blob ? EVP_sha1() : EVP_sha256());
    char *chunk = memory_new(CHUNK_BYTES, 1);
    if (is_git_blob) {
        EVP_DigestUpdate(hasher, chunk,
                         snprintf(chunk, CHUNK_BYTES, "blob %" PRId64, download->file->size) + 1);
    }
    off_t offset = 0;
    ssize_t count = 0;
    while ((count = pread(download->descriptor, chunk, CHUNK_BYTES, offset)) > 0) {
        EVP_DigestUpdate(hasher, chunk, count);
        offset += count;
    }
    unsigned char hash[EVP_MAX_MD_SIZE];
    unsigned hash_size = 0;
    EVP_DigestFinal(hasher, hash, &hash_size);
    EVP_MD_CTX_free(hasher);
    free(chunk);
    char digits[2 * EVP_MAX_MD_SIZE + 1];
    text_hex(digits, hash, hash_size);
    return strcmp(digits, download->file->hash) == 0;
}

/* A mismatch earns one fresh start: what an earlier run left may be damaged. */
static bool receive_verified(struct download *download, struct error *error) {
    for (int attempt = 0; attempt < 2; attempt++) {
        if (!receive_rest(download, error)) {
            return false;
        }
        if (matches_hash(download)) {
            return true;
        }
        if (!discard(download, error)) {
            return false;
        }
    }
    return error_set(error, ERROR_SETUP, "%s does not match its hash; check any proxy, and HF_ENDPOINT",
                     download->file->name);
}

static bool publish(const struct download *download, const char *path, struct error *error) {
    return (fsync(download->descriptor) == 0 && rename(download->partial_path, path) == 0) ||
           report_unwritable(path, error);
}

/* Bytes gather in PATH.incomplete, where a later call finds them; `path` appears only once they match the
 * file's hash. The caller keeps other processes away from both. */
static bool download_file(struct remote *remote, const struct remote_file *file, const char *path,
                          struct error *error) {
    struct download download = {remote, file, memory_format("%s.incomplete", path)};
    download.descriptor = open(download.partial_path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    bool done = false;
    if (download.descriptor < 0) {
        report_unwritable(download.partial_path, error);
    } else {
        download.length = lseek(download.descriptor, 0, SEEK_END);
        done = receive_verified(&download, error) && publish(&download, path, error);
        close(download.descriptor);
    }
    free(download.partial_path);
    return done;
}

/* ---- The folders. ---- */

#define SNAPSHOTS "snapshots"
#define ABSENCES ".no_exist"

enum {
    MAX_NAME_BYTES = 200
};

static const char NAME_CHARACTERS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-+";

bool hub_cache_takes_name(const char *text, int max_parts) {
    const char *part = text;
    for (int i = 0; i < max_parts; i++) {
        size_t length = strspn(part, NAME_CHARACTERS);
        if (length == 0 || part[0] == '.') {
            return false;
        }
        if (part[length] != '/') {
            return part[length] == '\0' && strlen(text) <= MAX_NAME_BYTES;
        }
        part += length + 1;
    }
    return false;
}

bool hub_cache_report_incomplete(const struct hub_cache *cache, struct error *error) {
    return error_set(error, ERROR_SETUP,
                     "it is neither a folder nor complete in %s; check the spelling, or run once without "
                     "--offline and HF_HUB_OFFLINE",
                     cache->folder);
}

struct hub_cache hub_cache_new(const char *cache_root, const char *model) {
    const char *slash = strchr(model, '/');
    char *name = slash ? memory_format("models--%.*s--%s", (int)(slash - model), model, slash + 1)
                       : memory_format("models--%s", model);
    struct hub_cache cache = {memory_format("%s/%s", cache_root, name),
                              memory_format("%s/.locks/%s", cache_root, name)};
    free(name);
    return cache;
}

void hub_cache_free(struct hub_cache *cache) {
    free(cache->folder);
    free(cache->locks);
}

static char *entry_path(const struct hub_cache *cache, const char *kind, const char *commit,
                        const char *name) {
    return memory_format("%s/%s/%s/%s", cache->folder, kind, commit, name);
}

static bool make_parents(const char *path, struct error *error) {
    bool made = true;
    for (const char *slash = strchr(path + 1, '/'); made && slash; slash = strchr(slash + 1, '/')) {
        char *parent = memory_copy(path, slash - path);
        made = mkdir(parent, 0777) == 0 || errno == EEXIST || report_unwritable(parent, error);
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
        return report_unwritable(path, error);
    }
    bool written = fputs(text, file) >= 0;
    return (fclose(file) == 0 && written) || report_unwritable(path, error);
}

static bool wait_for_lock(int descriptor, const char *subject) {
    if (flock(descriptor, LOCK_EX | LOCK_NB) == 0) {
        return true;
    }
    log_info("waiting for another process that is writing %s", subject);
    return flock(descriptor, LOCK_EX) == 0;
}

/* Returns a descriptor that holds the lock until it is closed, or -1. */
static int take_lock(const struct hub_cache *cache, const char *key, const char *subject,
                     struct error *error) {
    char *path = memory_format("%s/%s.lock", cache->locks, key);
    int descriptor = -1;
    if (make_parents(path, error)) {
        descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        if (descriptor < 0) {
            report_unwritable(path, error);
        } else if (!wait_for_lock(descriptor, subject)) {
            report_unwritable(path, error);
            close(descriptor);
            descriptor = -1;
        }
    }
    free(path);
    return descriptor;
}

bool hub_cache_find_commit(const struct hub_cache *cache, char commit[COMMIT_DIGITS + 1],
                           const char *revision) {
    char *path = memory_format("%s/refs/%s", cache->folder, revision);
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

bool hub_cache_save_commit(const struct hub_cache *cache, const char *revision, const char *commit,
                           struct error *error) {
    if (strcmp(revision, commit) == 0) {
        return true;
    }
    int lock = take_lock(cache, "refs", revision, error);
    if (lock < 0) {
        return false;
    }
    char *draft = memory_format("%s/ref.incomplete", cache->folder);
    char *path = memory_format("%s/refs/%s", cache->folder, revision);
    bool saved = write_text(draft, commit, error) && make_parents(path, error) &&
                 (rename(draft, path) == 0 || report_unwritable(path, error));
    free(path);
    free(draft);
    close(lock);
    return saved;
}

char *hub_cache_snapshot(const struct hub_cache *cache, const char *commit) {
    return memory_format("%s/" SNAPSHOTS "/%s", cache->folder, commit);
}

bool hub_cache_knows(const struct hub_cache *cache, const char *commit, const char *name) {
    char *link = entry_path(cache, SNAPSHOTS, commit, name);
    char *absence = entry_path(cache, ABSENCES, commit, name);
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
    bool linked = make_parents(link, error) && (symlink(target, link) == 0 || report_unwritable(link, error));
    free(target);
    return linked;
}

static bool add_existing(const struct hub_cache *cache, struct remote *remote, const struct remote_file *file,
                         const char *link, struct error *error) {
    int lock = take_lock(cache, file->hash, file->name, error);
    if (lock < 0) {
        return false;
    }
    char *blob = memory_format("%s/blobs/%s", cache->folder, file->hash);
    bool present =
        file_exists(blob) || (make_parents(blob, error) && download_file(remote, file, blob, error));
    bool added = present && link_blob(link, file, error);
    free(blob);
    close(lock);
    return added;
}

bool hub_cache_add(const struct hub_cache *cache, struct remote *remote, const struct remote_file *file,
                   const char *commit, struct error *error) {
    char *path = entry_path(cache, file->exists ? SNAPSHOTS : ABSENCES, commit, file->name);
    bool added = file->exists ? add_existing(cache, remote, file, path, error) : write_text(path, "", error);
    free(path);
    return added;
}
