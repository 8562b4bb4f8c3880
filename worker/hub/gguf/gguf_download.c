#include "hub/gguf/gguf_download.h"

#include <fnmatch.h>
#include <glob.h>
#include <strings.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "hub/gguf/gguf_source.h"

enum {
    MAX_LISTED_BYTES = 240
};

/* The files beside a model that are for images or for drafting. */
static const char *const OTHER_FILES[] = {"*mmproj*", "mtp-*", "*imatrix*"};

/* The quantization that a model's first file is named for, as in NAME-Q4_K_M-00001-of-00002.gguf; empty for
 * any other file. "UD-" belongs to it: a repository may have both Q4_K_M and UD-Q4_K_M. */
static struct byte_range quantization_of(const char *path) {
    const char *name = basename(path);
    bool is_split = gguf_part_count(name) > 1;
    bool is_first = fnmatch(is_split ? "*-00001-of-*" : "*.gguf", name, 0) == 0;
    for (size_t i = 0; i < COUNT_OF(OTHER_FILES); i++) {
        is_first = is_first && fnmatch(OTHER_FILES[i], name, FNM_CASEFOLD) != 0;
    }
    size_t end = is_first ? strlen(name) - strlen(is_split ? "-00001-of-00002.gguf" : ".gguf") : 0;
    size_t start = end;
    while (start > 0 && name[start - 1] != '-' && name[start - 1] != '.') {
        start--;
    }
    start -= start >= strlen("UD-") && strncmp(name + start - strlen("UD-"), "UD-", strlen("UD-")) == 0
                 ? strlen("UD-")
                 : 0;
    return (struct byte_range){name + start, end - start};
}

static bool is_wanted(const char *path, const char *wanted) {
    struct byte_range own = quantization_of(path);
    return own.size > 0 && ((own.size == strlen(wanted) && strncasecmp(own.data, wanted, own.size) == 0) ||
                            strcmp(basename(path), wanted) == 0);
}

static bool is_complete(const char *first) {
    bool complete = true;
    for (int part = 0; complete && part < gguf_part_count(first); part++) {
        char *path = gguf_part_name(first, part);
        complete = file_exists(path);
        free(path);
    }
    return complete;
}

static char *find_cached(const struct hub_cache *cache, const char *revision, const char *wanted) {
    char commit[COMMIT_DIGITS + 1];
    if (!hub_cache_find_commit(cache, commit, revision)) {
        return NULL;
    }
    char *directory = hub_cache_snapshot(cache, commit);
    char *pattern = memory_format("%s/{,*/}*.gguf", directory);
    glob_t files = {0};
    glob(pattern, GLOB_BRACE, NULL, &files);
    const char *found = NULL;
    int count = 0;
    for (size_t i = 0; i < files.gl_pathc; i++) {
        if (is_wanted(files.gl_pathv[i], wanted) && is_complete(files.gl_pathv[i])) {
            found = files.gl_pathv[i];
            count++;
        }
    }
    char *path = count == 1 ? memory_copy_text(found) : NULL;
    globfree(&files);
    free(pattern);
    free(directory);
    return path;
}

/* One of `names`. */
static const char *choose(const json_t *names, const char *wanted, struct error *error) {
    const char *found = NULL;
    struct buffer offered = {0};
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        struct byte_range own =
            hub_cache_takes_name(name, 2) ? quantization_of(name) : (struct byte_range){0};
        if (own.size > 0 && found && is_wanted(name, wanted)) {
            buffer_free(&offered);
            error_set(error, ERROR_SETUP, "it has both %s and %s; give one's name after the colon",
                      basename(found), basename(name));
            return NULL;
        }
        found = own.size > 0 && is_wanted(name, wanted) ? name : found;
        if (own.size > 0 && offered.length < MAX_LISTED_BYTES) {
            buffer_format(&offered, "%s%.*s", offered.length > 0 ? ", " : "", (int)own.size, own.data);
        }
    }
    if (!found) {
        error_set(error, ERROR_SETUP, "it has no GGUF file of that quantization on the hub%s%s",
                  offered.length > 0 ? "; it has " : "", buffer_text(&offered));
    }
    buffer_free(&offered);
    return found;
}

static bool has_whole_header(const struct buffer *start) {
    struct gguf_header header = {0};
    struct error unused;
    gguf_header_read(&header, (struct byte_range){start->data, start->length}, &unused);
    gguf_header_free(&header);
    return !header.is_cut_short;
}

/* A file that could not be run is refused after its first megabytes. */
static bool check_headers(struct remote *remote, const struct hub_request *request,
                          const struct remote_file *files, int count, struct error *error) {
    struct buffer *buffers = memory_new(count, sizeof *buffers);
    struct byte_range *starts = memory_new(count, sizeof *starts);
    bool valid = true;
    for (int part = 0; valid && part < count; part++) {
        valid = remote_read_start(remote, &files[part], &buffers[part], has_whole_header, error);
        starts[part] = (struct byte_range){buffer_text(&buffers[part]), buffers[part].length};
    }
    struct checkpoint_source *source =
        valid ? gguf_source_of_starts(files->name, starts, count, error) : NULL;
    valid = source && request->check(source, error);
    if (source) {
        source->ops->close(source);
    }
    for (int part = 0; part < count; part++) {
        buffer_free(&buffers[part]);
    }
    free(starts);
    free(buffers);
    return valid;
}

static bool fetch_parts(const struct hub_cache *cache, struct remote *remote,
                        const struct hub_request *request, const char *first, const char *commit,
                        struct error *error) {
    int count = gguf_part_count(first);
    struct remote_file *files = memory_new(count, sizeof *files);
    bool fetched = true;
    for (int part = 0; fetched && part < count; part++) {
        files[part].name = gguf_part_name(first, part);
        fetched = remote_describe(remote, &files[part], commit, error) &&
                  (files[part].exists ||
                   error_set(error, ERROR_SETUP, "it has no %s on the hub", files[part].name));
    }
    fetched = fetched && (!request->check || check_headers(remote, request, files, count, error));
    for (int part = 0; part < count; part++) {
        fetched = fetched && hub_cache_add(cache, remote, &files[part], commit, error);
        free((char *)files[part].name);
    }
    free(files);
    return fetched;
}

static char *download(const struct hub_cache *cache, struct remote *remote, const struct hub_request *request,
                      const char *wanted, struct error *error) {
    char commit[COMMIT_DIGITS + 1];
    json_t *names = remote_list(remote, commit, request->revision, error);
    const char *first = names ? choose(names, wanted, error) : NULL;
    char *path = NULL;
    if (first) {
        char *directory = hub_cache_snapshot(cache, commit);
        log_info("downloading %s of %s to %s", first, request->model, directory);
        if (fetch_parts(cache, remote, request, first, commit, error) &&
            hub_cache_save_commit(cache, request->revision, commit, error)) {
            path = memory_format("%s/%s", directory, first);
        }
        free(directory);
    }
    json_decref(names);
    return path;
}

char *gguf_download(const struct hub_cache *cache, const struct hub_request *request, const char *wanted,
                    struct error *error) {
    char *path = find_cached(cache, request->revision, wanted);
    if (path) {
        return path;
    }
    if (request->offline) {
        hub_cache_report_incomplete(cache, error);
        return NULL;
    }
    struct remote *remote = remote_new(request->model, true, error);
    path = remote ? download(cache, remote, request, wanted, error) : NULL;
    remote_free(remote);
    return path;
}
