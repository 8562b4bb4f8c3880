#include "hub/snapshot.h"

#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "hub/layout.h"

static const char *const OPTIONAL_FILES[] = {
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
    "added_tokens.json",
    "quantize_config.json",
    "quant_config.json",
    "value_head.safetensors",
    "value_head.bin",
};

struct snapshot {
    const struct store *store;
    const struct hub_request *request;
    struct remote *remote;
    char commit[COMMIT_DIGITS + 1];
    char *directory;
};

static bool has_required_files(const char *directory) {
    struct error incomplete;
    json_t *weights = layout_weight_files(directory, &incomplete);
    bool complete = weights && layout_has(directory, LAYOUT_CONFIG) && layout_has_tokenizer(directory);
    const char *name = NULL;
    json_t *unused = NULL;
    json_object_foreach (weights, name, unused) {
        complete = complete && layout_has(directory, name);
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
    return layout_has(snapshot->directory, name) ||
           (remote_describe(snapshot->remote, &file, snapshot->commit, error) &&
            store_add(snapshot->store, snapshot->remote, &file, snapshot->commit, error));
}

static bool fetch_required(struct snapshot *snapshot, const char *name, struct error *error) {
    return fetch(snapshot, name, error) &&
           (layout_has(snapshot->directory, name) ||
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
    json_t *shards = layout_weight_files(snapshot->directory, error);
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
    for (const char *const *name = LAYOUT_WEIGHTS; *name; name++) {
        if (!fetch(snapshot, *name, error)) {
            return false;
        }
        if (layout_has(snapshot->directory, *name)) {
            return fetch_shards(snapshot, error);
        }
    }
    return error_set(error, ERROR_SETUP,
                     "it has no safetensors or PyTorch weights on the hub under the names that transformers "
                     "gives them; use the transformers edition of the model");
}

static bool fetch_tokenizer(struct snapshot *snapshot, struct error *error) {
    if (!fetch(snapshot, LAYOUT_TOKENIZER, error)) {
        return false;
    }
    if (!layout_has(snapshot->directory, LAYOUT_TOKENIZER) &&
        !(fetch(snapshot, LAYOUT_VOCABULARY, error) && fetch(snapshot, LAYOUT_MERGES, error))) {
        return false;
    }
    return layout_has_tokenizer(snapshot->directory) ||
           error_set(error, ERROR_SETUP,
                     "it has no " LAYOUT_TOKENIZER " on the hub, nor " LAYOUT_VOCABULARY " and " LAYOUT_MERGES
                     ", and " LAYOUT_SENTENCEPIECE_ADVICE);
}

/* Every later file is asked for at the commit of the first, so a push in between cannot mix two versions. */
static bool pin_commit(struct snapshot *snapshot, struct error *error) {
    struct remote_file config = {.name = LAYOUT_CONFIG};
    if (!remote_describe(snapshot->remote, &config, snapshot->request->revision, error)) {
        return false;
    }
    if (!config.exists) {
        return error_set(error, ERROR_SETUP,
                         "it is neither a folder nor a model with a " LAYOUT_CONFIG " on the hub; check the "
                         "spelling (GGUF files and lone adapters are not supported)");
    }
    memcpy(snapshot->commit, config.commit, sizeof snapshot->commit);
    free(snapshot->directory);
    snapshot->directory = store_snapshot(snapshot->store, snapshot->commit);
    log_info("downloading %s to %s", snapshot->request->model, snapshot->directory);
    return store_add(snapshot->store, snapshot->remote, &config, snapshot->commit, error);
}

static bool download(struct snapshot *snapshot, struct error *error) {
    const struct hub_request *request = snapshot->request;
    if (request->offline) {
        return error_set(error, ERROR_SETUP,
                         "it is neither a folder nor complete in %s; check the spelling, or run once without "
                         "--offline and HF_HUB_OFFLINE",
                         snapshot->store->folder);
    }
    return connect_once(snapshot, true, error) && pin_commit(snapshot, error) &&
           (!request->check_config || request->check_config(snapshot->directory, error)) &&
           fetch_tokenizer(snapshot, error) && fetch_optional_files(snapshot, error) &&
           fetch_weights(snapshot, error) &&
           store_save_commit(snapshot->store, request->revision, snapshot->commit, error);
}

/* Another client may have fetched only some of the small files. */
static void complete_cached(struct snapshot *snapshot) {
    for (size_t i = 0; i < COUNT_OF(OPTIONAL_FILES); i++) {
        struct error error;
        if (!store_knows(snapshot->store, snapshot->commit, OPTIONAL_FILES[i]) &&
            !(connect_once(snapshot, false, &error) && fetch(snapshot, OPTIONAL_FILES[i], &error))) {
            log_warning("using the cached %s without %s, which it may not have: %s", snapshot->request->model,
                        OPTIONAL_FILES[i], error.message);
            return;
        }
    }
}

/* A cached revision is not looked up again: a restart is then quick, needs no hub, and keeps the weights that
 * its unfinished streams were begun with. */
char *snapshot_obtain(const struct store *store, const struct hub_request *request, struct error *error) {
    struct snapshot snapshot = {.store = store, .request = request};
    if (store_find_commit(store, snapshot.commit, request->revision)) {
        snapshot.directory = store_snapshot(store, snapshot.commit);
    }
    bool cached = snapshot.directory && has_required_files(snapshot.directory);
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
