#include "hub/hub.h"

#include <errno.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cursor.h"
#include "base/log.h"
#include "base/memory.h"
#include "hub/directory_source.h"
#include "hub/environment.h"
#include "hub/gguf/gguf_download.h"
#include "hub/gguf/gguf_source.h"
#include "hub/hub_cache.h"

enum {
    MAX_REVISION_PARTS = 8
};

static const char *const OPTIONAL_FILES[] = {
    FILE_GENERATION_CONFIG,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
    "added_tokens.json",
    "quantize_config.json",
    "quant_config.json",
    "hf_quant_config.json",
    "value_head.safetensors",
    "value_head.bin",
};

/* The files that a worker needs of one commit. */
struct snapshot {
    const struct hub_cache *cache;
    const struct hub_request *request;
    struct remote *remote;
    char commit[COMMIT_DIGITS + 1];
    char *directory;
};

static bool has(const struct snapshot *snapshot, const char *name) {
    return DIRECTORY_SOURCE_OPS.has(DIRECTORY_SOURCE(snapshot->directory), name);
}

static bool has_required_files(const struct snapshot *snapshot) {
    const struct checkpoint_source *source = DIRECTORY_SOURCE(snapshot->directory);
    struct error incomplete;
    json_t *weights = source->ops->list_weights(source, &incomplete);
    bool complete = weights && has(snapshot, FILE_CONFIG) && checkpoint_source_has_tokenizer(source);
    const char *name = NULL;
    json_t *unused = NULL;
    json_object_foreach (weights, name, unused) {
        complete = complete && has(snapshot, name);
    }
    json_decref(weights);
    return complete;
}

static bool connect_once(struct snapshot *snapshot, bool patient, struct error *error) {
    if (!snapshot->remote) {
        snapshot->remote = remote_new(snapshot->request->model, patient, error);
    }
    return snapshot->remote != NULL;
}

/* Afterwards the snapshot has the file if the commit does. */
static bool fetch(struct snapshot *snapshot, const char *name, struct error *error) {
    struct remote_file file = {.name = name};
    return has(snapshot, name) ||
           (remote_describe(snapshot->remote, &file, snapshot->commit, error) &&
            hub_cache_add(snapshot->cache, snapshot->remote, &file, snapshot->commit, error));
}

static bool report_absent(const char *name, struct error *error) {
    return error_set(error, ERROR_SETUP, "it has no %s on the hub; use a checkpoint that has", name);
}

static bool fetch_optional_files(struct snapshot *snapshot, struct error *error) {
    for (size_t i = 0; i < COUNT_OF(OPTIONAL_FILES); i++) {
        if (!fetch(snapshot, OPTIONAL_FILES[i], error)) {
            return false;
        }
    }
    return true;
}

/* A safetensors file begins with the length of its header. */
static bool has_whole_header(const struct buffer *start) {
    struct cursor cursor = {{start->data, start->length}};
    cursor_take(&cursor, cursor_number(&cursor, sizeof(uint64_t)));
    return !cursor.overran;
}

static bool fetch_start(struct map *starts, struct snapshot *snapshot, const char *name,
                        struct error *error) {
    struct remote_file file = {.name = name};
    if (!remote_describe(snapshot->remote, &file, snapshot->commit, error) ||
        !(file.exists || report_absent(name, error))) {
        return false;
    }
    struct file_start *start = memory_new(1, sizeof *start);
    start->size = file.size;
    map_put(starts, name, strlen(name), start);
    return remote_read_start(snapshot->remote, &file, &start->bytes, has_whole_header, error);
}

static void free_start(void *start) {
    buffer_free(&((struct file_start *)start)->bytes);
    free(start);
}

/* Tensors that could not be run are refused from the files' headers. PyTorch's files have theirs at the end.
 */
static bool check_shards(struct snapshot *snapshot, json_t *shards, struct error *error) {
    struct map starts = {0};
    struct checkpoint_source source = {&DIRECTORY_SOURCE_OPS, snapshot->directory, &starts};
    bool valid = true;
    const char *name = NULL;
    json_t *unused = NULL;
    json_object_foreach (shards, name, unused) {
        source.starts = fnmatch("*.safetensors", name, 0) == 0 ? source.starts : NULL;
        valid =
            valid && (!source.starts || has(snapshot, name) || fetch_start(&starts, snapshot, name, error));
    }
    valid = valid && snapshot->request->check(&source, error);
    map_free(&starts, free_start);
    return valid;
}

/* Takes `shards`, whose keys are the files. */
static bool fetch_shards(struct snapshot *snapshot, json_t *shards, struct error *error) {
    bool fetched = shards && (!snapshot->request->check || check_shards(snapshot, shards, error));
    const char *name = NULL;
    json_t *unused = NULL;
    json_object_foreach (shards, name, unused) {
        fetched =
            fetched && fetch(snapshot, name, error) && (has(snapshot, name) || report_absent(name, error));
    }
    json_decref(shards);
    return fetched;
}

static bool fetch_weights(struct snapshot *snapshot, struct error *error) {
    for (const char *const *name = FILE_WEIGHTS; *name; name++) {
        struct remote_file file = {.name = *name, .exists = has(snapshot, *name)};
        if (!file.exists && !remote_describe(snapshot->remote, &file, snapshot->commit, error)) {
            return false;
        }
        if (file.exists && !directory_source_is_index(*name)) {
            return fetch_shards(snapshot, json_pack("{sb}", *name, true), error);
        }
        if (!has(snapshot, *name) &&
            !hub_cache_add(snapshot->cache, snapshot->remote, &file, snapshot->commit, error)) {
            return false;
        }
        if (file.exists) {
            return fetch_shards(
                snapshot, DIRECTORY_SOURCE_OPS.list_weights(DIRECTORY_SOURCE(snapshot->directory), error),
                error);
        }
    }
    return error_set(error, ERROR_SETUP,
                     "it has no safetensors or PyTorch weights on the hub under the names that transformers "
                     "gives them; use the transformers edition of the model");
}

static bool fetch_tokenizer(struct snapshot *snapshot, struct error *error) {
    if (!fetch(snapshot, FILE_TOKENIZER, error)) {
        return false;
    }
    if (!has(snapshot, FILE_TOKENIZER) &&
        !(fetch(snapshot, FILE_VOCABULARY, error) && fetch(snapshot, FILE_MERGES, error))) {
        return false;
    }
    const struct checkpoint_source *source = DIRECTORY_SOURCE(snapshot->directory);
    if (!checkpoint_source_has_tokenizer(source) && !fetch(snapshot, FILE_TIKTOKEN, error)) {
        return false;
    }
    return checkpoint_source_has_tokenizer(source) ||
           error_set(error, ERROR_SETUP,
                     "it has no " FILE_TOKENIZER " on the hub, nor " FILE_VOCABULARY " and " FILE_MERGES
                     ", and " FILE_SENTENCEPIECE_ADVICE);
}

/* Every later file is asked for at the commit of the first, so a push in between cannot mix two versions. */
static bool pin_commit(struct snapshot *snapshot, struct error *error) {
    struct remote_file config = {.name = FILE_CONFIG};
    if (!remote_describe(snapshot->remote, &config, snapshot->request->revision, error)) {
        return false;
    }
    if (!config.exists) {
        return error_set(error, ERROR_SETUP,
                         "it is neither a folder nor a model with a " FILE_CONFIG " on the hub; check the "
                         "spelling, and for GGUF files add the quantization, as in OWNER/NAME:Q4_K_M");
    }
    memcpy(snapshot->commit, config.commit, sizeof snapshot->commit);
    free(snapshot->directory);
    snapshot->directory = hub_cache_snapshot(snapshot->cache, snapshot->commit);
    log_info("downloading %s to %s", snapshot->request->model, snapshot->directory);
    return hub_cache_add(snapshot->cache, snapshot->remote, &config, snapshot->commit, error);
}

static bool download(struct snapshot *snapshot, struct error *error) {
    const struct hub_request *request = snapshot->request;
    return (!request->offline || hub_cache_report_incomplete(snapshot->cache, error)) &&
           connect_once(snapshot, true, error) && pin_commit(snapshot, error) &&
           (!request->check || request->check(DIRECTORY_SOURCE(snapshot->directory), error)) &&
           fetch_tokenizer(snapshot, error) && fetch_optional_files(snapshot, error) &&
           fetch_weights(snapshot, error) &&
           hub_cache_save_commit(snapshot->cache, request->revision, snapshot->commit, error);
}

/* Another client may have fetched only some of the small files. */
static void complete_cached(struct snapshot *snapshot) {
    for (size_t i = 0; i < COUNT_OF(OPTIONAL_FILES); i++) {
        struct error error;
        if (!hub_cache_knows(snapshot->cache, snapshot->commit, OPTIONAL_FILES[i]) &&
            !(connect_once(snapshot, false, &error) && fetch(snapshot, OPTIONAL_FILES[i], &error))) {
            log_warning("using the cached %s without %s, which it may not have: %s", snapshot->request->model,
                        OPTIONAL_FILES[i], error.message);
            return;
        }
    }
}

/* Returns the model's folder in the cache, for the caller to free. A cached revision is not looked up again:
 * a restart is then quick, needs no hub, and keeps the weights that its unfinished streams were begun with.
 */
static char *snapshot_download(const struct hub_cache *cache, const struct hub_request *request,
                               struct error *error) {
    struct snapshot snapshot = {.cache = cache, .request = request};
    if (hub_cache_find_commit(cache, snapshot.commit, request->revision)) {
        snapshot.directory = hub_cache_snapshot(cache, snapshot.commit);
    }
    bool cached = snapshot.directory && has_required_files(&snapshot);
    if (cached && !request->offline) {
        complete_cached(&snapshot);
    }
    if (!cached && !download(&snapshot, error)) {
        free(snapshot.directory);
        snapshot.directory = NULL;
    }
    remote_free(snapshot.remote);
    return snapshot.directory;
}

/* The cache spells the slash as two dashes, so an id with those could pass for another. */
static bool is_hub_id(const char *model) {
    return hub_cache_takes_name(model, 2) && !strstr(model, "--");
}

static bool is_gguf(const char *name) {
    return fnmatch("*.gguf", name, FNM_CASEFOLD) == 0;
}

/* Ollama's files are named for their hashes. */
static bool starts_as_gguf(const char *path) {
    struct mapped_file file;
    struct error unused;
    bool starts = mapped_file_open(&file, memory_copy_text(path), &unused) &&
                  gguf_take_magic(&(struct cursor){file.bytes});
    mapped_file_close(&file);
    return starts;
}

/* Returns the path of a folder, or with a `quantization` that of a GGUF file. */
static char *resolve_id(struct hub_request request, const char *quantization, struct error *error) {
    request.offline = request.offline || environment_is_offline();
    request.revision = request.revision ? request.revision : "main";
    if (!hub_cache_takes_name(request.revision, MAX_REVISION_PARTS)) {
        error_set(error, ERROR_SETUP, "--revision must be a branch, a tag or a commit");
        return NULL;
    }
    char *cache_root =
        request.download_dir ? memory_copy_text(request.download_dir) : environment_cache(error);
    if (!cache_root) {
        return NULL;
    }
    struct hub_cache cache = hub_cache_new(cache_root, request.model);
    char *path = quantization ? gguf_download(&cache, &request, quantization, error)
                              : snapshot_download(&cache, &request, error);
    hub_cache_free(&cache);
    free(cache_root);
    return path;
}

static char *resolve(const struct hub_request *request, struct error *error) {
    struct stat status;
    bool exists = stat(request->model, &status) == 0;
    if (exists && (S_ISDIR(status.st_mode) || is_gguf(request->model) || starts_as_gguf(request->model))) {
        return memory_copy_text(request->model);
    }
    if (exists) {
        const char *advice = directory_source_advice(basename(request->model));
        error_set(error, ERROR_SETUP, "%s", advice ? advice : "it is a file; give the checkpoint's folder");
        return NULL;
    }
    const char *cause = strerror(errno);
    const char *colon = strchrnul(request->model, ':');
    char *id = memory_copy(request->model, colon - request->model);
    struct hub_request by_id = *request;
    by_id.model = id;
    char *path = NULL;
    if (is_hub_id(id) && !is_gguf(id) && (!*colon || hub_cache_takes_name(colon + 1, 1))) {
        path = resolve_id(by_id, *colon ? colon + 1 : NULL, error);
    } else {
        error_set(error, ERROR_SETUP,
                  "%s; give a checkpoint's folder, a GGUF file, or a hub id such as OWNER/NAME", cause);
    }
    free(id);
    return path;
}

struct checkpoint_source *hub_resolve(const struct hub_request *request, struct error *error) {
    char *path = resolve(request, error);
    if (!path) {
        error_prefix(error, "--model %.200s", request->model);
        return NULL;
    }
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode)) {
        return directory_source_new(path);
    }
    struct checkpoint_source *source = gguf_source_open(path, error);
    free(path);
    return source;
}
