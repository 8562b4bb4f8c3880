#include "hub/environment.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/memory.h"

static const char DEFAULT_ENDPOINT[] = "https://huggingface.co";
static const char BLANKS[] = " \t\r\n";

/* A path comes from the first of its variables that is set. */
struct path_variable {
    const char *name;
    const char *suffix;
};

static const struct path_variable CACHE_VARIABLES[] = {
    {"HF_HUB_CACHE", ""},
    {"HUGGINGFACE_HUB_CACHE", ""},
    {"HF_HOME", "/hub"},
    {"XDG_CACHE_HOME", "/huggingface/hub"},
    {"HOME", "/.cache/huggingface/hub"},
    {NULL},
};

static const struct path_variable TOKEN_VARIABLES[] = {
    {"HF_TOKEN_PATH", ""},
    {"HF_HOME", "/token"},
    {"XDG_CACHE_HOME", "/huggingface/token"},
    {"HOME", "/.cache/huggingface/token"},
    {NULL},
};

const char *environment_get(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool environment_is_offline(void) {
    static const char *const yes[] = {"1", "on", "yes", "true"};
    const char *value = environment_get("HF_HUB_OFFLINE");
    for (size_t i = 0; value && i < COUNT_OF(yes); i++) {
        if (strcasecmp(value, yes[i]) == 0) {
            return true;
        }
    }
    return false;
}

char *environment_endpoint(struct error *error) {
    const char *given = environment_get("HF_ENDPOINT");
    const char *endpoint = given ? given : DEFAULT_ENDPOINT;
    if (strncmp(endpoint, "https://", strlen("https://")) != 0 &&
        strncmp(endpoint, "http://", strlen("http://")) != 0) {
        error_set(error, ERROR_SETUP, "HF_ENDPOINT must start with https:// or http://");
        return NULL;
    }
    size_t length = strlen(endpoint);
    while (endpoint[length - 1] == '/') {
        length--;
    }
    return memory_copy(endpoint, length);
}

static char *find_path(const struct path_variable *list) {
    const char *home = environment_get("HOME");
    for (const struct path_variable *entry = list; entry->name; entry++) {
        const char *value = environment_get(entry->name);
        if (value && home && strncmp(value, "~/", 2) == 0) {
            return memory_format("%s%s%s", home, value + 1, entry->suffix);
        }
        if (value) {
            return memory_format("%s%s", value, entry->suffix);
        }
    }
    return NULL;
}

char *environment_cache(struct error *error) {
    char *path = find_path(CACHE_VARIABLES);
    if (!path) {
        error_set(error, ERROR_SETUP, "there is no place for downloads; give --download-dir or set HF_HOME");
    }
    return path;
}

/* The token goes into a header, so it must be one word. */
static char *trim_token(const char *text, struct error *error) {
    const char *start = text + strspn(text, BLANKS);
    const char *end = start;
    while (isgraph((unsigned char)*end)) {
        end++;
    }
    if (end[strspn(end, BLANKS)] != '\0') {
        error_set(error, ERROR_SETUP,
                  "the Hugging Face token must be one word; check HF_TOKEN or the token file");
        return NULL;
    }
    return memory_copy(start, end - start);
}

char *environment_token(struct error *error) {
    const char *given = environment_get("HF_TOKEN");
    if (given) {
        return trim_token(given, error);
    }
    char *path = find_path(TOKEN_VARIABLES);
    struct buffer text = {0};
    bool readable = !path || !file_exists(path) || file_read_text(&text, path, error);
    char *token = readable ? trim_token(buffer_text(&text), error) : NULL;
    buffer_free(&text);
    free(path);
    return token;
}
