#include "hub/hub.h"

#include <errno.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>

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

static bool fetch_required(struct snapshot *snapshot, const char *name, struct error *error) {
    return fetch(snapshot, name, error) &&
           (has(snapshot, name) ||
            error_set(error, ERROR_SETUP, "it has no %s on the hub; use a checkpoint that has", name));
}

static bool fetch_optional_files(struct snapshot *snapshot, struct error *error) {
    for (size_t i = 0; i < COUNT_OF(OPTIONAL_FILES); i++) {
        if (!fetch(snapshot, OPTIONAL_FILES[i], error)) {
            return false;
        }
    }
    return true;
}

static bool fetch_shards(struct snapshot *snapshot, struct error *error) {
    json_t *shards = DIRECTORY_SOURCE_OPS.list_weights(DIRECTORY_SOURCE(snapshot->directory), error);
    bool fetched = shards != NULL;
    const char *name = NULL;
    json_t *unused = NULL;
    json_object_foreach (shards, name, unused) {
        fetched = fetched && fetch_required(snapshot, name, error);
    }
    json_decref(shards);
    return fetched;
}

static bool fetch_weights(struct snapshot *snapshot, struct error *error) {
    for (const char *const *name = FILE_WEIGHTS; *name; name++) {
        if (!fetch(snapshot, *name, error)) {
            return false;
        }
        if (has(snapshot, *name)) {
            return fetch_shards(snapshot, error);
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
           (!request->check_config || request->check_config(DIRECTORY_SOURCE(snapshot->directory), error)) &&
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
    char *path = quantization ? gguf_download(&cache, &request, quantization, error) : snapshot_download(&cache, &request, error);
    hub_cache_free(&cache);
    free(cache_root);
    return path;
}

static char *resolve(const struct hub_request *request, struct error *error) {
    struct stat status;
    bool exists = stat(request->model, &status) == 0;
    if (exists && (S_ISDIR(status.st_mode) || is_gguf(request->model))) {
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
        error_set(error, ERROR_SETUP, "%s; give a checkpoint's folder, a GGUF file, or a hub id such as OWNER/NAME", cause);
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
