#include "hub/hub.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "hub/directory_source.h"
#include "hub/environment.h"
#include "hub/snapshot_download.h"

enum {
    MAX_NAME_BYTES = 200,
    MAX_REVISION_PARTS = 8,
};

static const char NAME_CHARACTERS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-+";

/* Up to `max_parts` names joined by slashes, none of which can lead out of a folder. */
static bool is_hub_name(const char *text, int max_parts) {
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

/* The cache spells the slash as two dashes, so an id with those could pass for another. */
static bool is_hub_id(const char *model) {
    return is_hub_name(model, 2) && !strstr(model, "--");
}

static char *resolve_id(struct hub_request request, struct error *error) {
    request.offline = request.offline || environment_is_offline();
    request.revision = request.revision ? request.revision : "main";
    if (!is_hub_name(request.revision, MAX_REVISION_PARTS)) {
        error_set(error, ERROR_SETUP, "--revision must be a branch, a tag or a commit");
        return NULL;
    }
    char *cache_root =
        request.download_dir ? memory_copy_text(request.download_dir) : environment_cache(error);
    if (!cache_root) {
        return NULL;
    }
    struct hub_cache hub_cache = hub_cache_new(cache_root, request.model);
    char *directory = snapshot_download(&hub_cache, &request, error);
    hub_cache_free(&hub_cache);
    free(cache_root);
    return directory;
}

static char *resolve(const struct hub_request *request, struct error *error) {
    struct stat status;
    bool exists = stat(request->model, &status) == 0;
    if (exists && S_ISDIR(status.st_mode)) {
        return memory_copy_text(request->model);
    }
    if (exists) {
        const char *advice = directory_source_advice(basename(request->model));
        error_set(error, ERROR_SETUP, "%s", advice ? advice : "it is a file; give the checkpoint's folder");
        return NULL;
    }
    if (!is_hub_id(request->model)) {
        error_set(error, ERROR_SETUP, "%s; give a checkpoint's folder, or a hub id such as OWNER/NAME",
                  strerror(errno));
        return NULL;
    }
    return resolve_id(*request, error);
}

struct checkpoint_source *hub_resolve(const struct hub_request *request, struct error *error) {
    char *directory = resolve(request, error);
    if (!directory) {
        error_prefix(error, "--model %.200s", request->model);
        return NULL;
    }
    return directory_source_new(directory);
}
