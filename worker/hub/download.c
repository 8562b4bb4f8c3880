#include "hub/download.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"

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

bool download_report_unwritable(const char *path, struct error *error) {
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
            return download_report_unwritable(download->partial_path, error);
        }
        written += count;
        download->length += count;
    }
    progress_update(&download->progress, download->length);
    return true;
}

static bool discard(struct download *download, struct error *error) {
    download->length = 0;
    return ftruncate(download->descriptor, 0) == 0 ||
           download_report_unwritable(download->partial_path, error);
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
           download_report_unwritable(path, error);
}

bool download_file(struct remote *remote, const struct remote_file *file, const char *path,
                   struct error *error) {
    struct download download = {remote, file, memory_format("%s.incomplete", path)};
    download.descriptor = open(download.partial_path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    bool done = false;
    if (download.descriptor < 0) {
        download_report_unwritable(download.partial_path, error);
    } else {
        download.length = lseek(download.descriptor, 0, SEEK_END);
        done = receive_verified(&download, error) && publish(&download, path, error);
        close(download.descriptor);
    }
    free(download.partial_path);
    return done;
}
