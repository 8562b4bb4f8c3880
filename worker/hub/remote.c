#include "hub/remote.h"

#include <curl/curl.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/error.h"
#include "base/log.h"
#include "base/memory.h"
#include "hub/environment.h"

enum {
    PATIENT_SECONDS = 20,
    IMPATIENT_SECONDS = 1,
    MAX_REDIRECTS = 10,
    MAX_RETRIES = 3,
    FIRST_PAUSE_US = 250000,
    VALUE_SIZE = 128,
    MAX_DESCRIPTION_BYTES = 1 << 24,
    MAX_START_BYTES = 1 << 27,
    RATE_WINDOW_S = 300,                 /* in which the hub counts requests */
    MAX_RATE_WAIT_S = 3 * RATE_WINDOW_S, /* since a fleet that starts together shares each window */
};

enum header {
    HEADER_COMMIT,
    HEADER_LINKED_ETAG,
    HEADER_LINKED_SIZE,
    HEADER_ETAG,
    HEADER_ERROR_CODE,
    HEADER_COUNT
};

static const char *const HEADER_NAMES[HEADER_COUNT] = {
    [HEADER_COMMIT] = "X-Repo-Commit:",      [HEADER_LINKED_ETAG] = "X-Linked-Etag:",
    [HEADER_LINKED_SIZE] = "X-Linked-Size:", [HEADER_ETAG] = "ETag:",
    [HEADER_ERROR_CODE] = "X-Error-Code:",
};

static const char UNKNOWN_MODEL[] =
    "it is neither a folder nor a model on the hub; check the spelling, and for a "
    "private model set HF_TOKEN to a valid token";

#define NO_LIST "the server gave no valid list of the model's files; check HF_ENDPOINT"

/* By X-Error-Code. */
static const struct {
    const char *code;
    const char *advice;
} REFUSALS[] = {
    {"RepoNotFound", UNKNOWN_MODEL},
    {"RevisionNotFound", "the hub has no such revision of it; check --revision"},
    {"GatedRepo",
     "it is gated; accept its terms on its hub page, and set HF_TOKEN to a token of that account"},
};

static const struct {
    const char *variable;
    CURLoption option;
} CERTIFICATE_VARIABLES[] = {
    {"SSL_CERT_DIR", CURLOPT_CAPATH},
    {"SSL_CERT_FILE", CURLOPT_CAINFO},
    {"CURL_CA_BUNDLE", CURLOPT_CAINFO},
    {"REQUESTS_CA_BUNDLE", CURLOPT_CAINFO},
};

struct remote {
    CURL *curl;
    char *endpoint;
    const char *model;
    bool patient;
};

/* One request and its redirects. */
struct exchange {
    remote_sink *sink; /* NULL asks for the headers alone */
    void *context;
    struct error *error;
    long status;
    int64_t wait_s;                         /* that the hub asks for, or 0 */
    char headers[HEADER_COUNT][VALUE_SIZE]; /* the latest of each */
};

static void configure(CURL *curl, const char *token, long patience_seconds) {
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "sluice/" SLUICE_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, patience_seconds);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, patience_seconds);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
    if (*token) {
        /* libcurl keeps credentials from a redirect to another host, port or scheme. */
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token);
    }
    for (size_t i = 0; i < COUNT_OF(CERTIFICATE_VARIABLES); i++) {
        const char *path = environment_get(CERTIFICATE_VARIABLES[i].variable);
        if (path) {
            curl_easy_setopt(curl, CERTIFICATE_VARIABLES[i].option, path);
        }
    }
}

struct remote *remote_new(const char *model, bool patient, struct error *error) {
    char *endpoint = environment_endpoint(error);
    char *token = endpoint ? environment_token(error) : NULL;
    if (!token) {
        free(endpoint);
        return NULL;
    }
    struct remote *remote = memory_new(1, sizeof *remote);
    *remote = (struct remote){curl_easy_init(), endpoint, model, patient};
    configure(remote->curl, token, patient ? PATIENT_SECONDS : IMPATIENT_SECONDS);
    free(token);
    return remote;
}

void remote_free(struct remote *remote) {
    if (remote) {
        curl_easy_cleanup(remote->curl);
        free(remote->endpoint);
        free(remote);
    }
}

/* The hub describes a large file in the redirect to its storage, which need not answer a HEAD request. */
static bool is_described(const struct exchange *exchange) {
    return !exchange->sink && exchange->headers[HEADER_COMMIT][0] &&
           exchange->headers[HEADER_LINKED_ETAG][0] && exchange->headers[HEADER_LINKED_SIZE][0];
}

/* Drops blanks, and an entity tag's quotes and weak mark. */
static void copy_header_value(char out[VALUE_SIZE], const char *value) {
    value += strspn(value, " \t");
    if (strncmp(value, "W/", 2) == 0) {
        value += 2;
    }
    value += strspn(value, "\"");
    snprintf(out, VALUE_SIZE, "%.*s", (int)strcspn(value, "\" \t\r\n"), value);
}

/* The seconds until every spent quota is renewed, from a header such as `RateLimit: "resolvers";r=0;t=42`,
 * which it cuts up. 0 for any other header. */
static int64_t read_rate_limit(char *line) {
    if (strncasecmp(line, "RateLimit:", strlen("RateLimit:")) != 0) {
        return 0;
    }
    int64_t wait_s = 0;
    const char *quota;
    while ((quota = strsep(&line, ","))) {
        const char *remaining = strstr(quota, "r=");
        const char *reset = strstr(quota, "t=");
        if (reset && (!remaining || strtoll(remaining + strlen("r="), NULL, 10) == 0)) {
            wait_s = MAX(wait_s, strtoll(reset + strlen("t="), NULL, 10));
        }
    }
    return wait_s;
}

/* Sleeps for `asked_s`, or if that is 0, for longer than all of `*waited_s`; and adds to that. Fails at once
 * if the sum would be too long. */
static bool wait_for_rate_limit(int64_t *waited_s, int64_t asked_s, struct error *error) {
    int64_t wait_s = asked_s > 0 ? asked_s : MIN(*waited_s + 1, RATE_WINDOW_S);
    if (wait_s > MAX_RATE_WAIT_S - *waited_s) {
        return error_set(
            error, ERROR_SETUP,
            "the hub limits our requests for more than %d minutes; set HF_TOKEN, which raises the "
            "limit, or try again later",
            MAX_RATE_WAIT_S / 60);
    }
    log_warning("the hub limits our requests: waiting %d s; HF_TOKEN raises the limit", (int)wait_s);
    sleep(wait_s);
    *waited_s += wait_s;
    return true;
}

static size_t receive_header(char *data, size_t size, size_t count, void *context) {
    struct exchange *exchange = context;
    char *line = memory_copy(data, size * count);
    for (int i = 0; i < HEADER_COUNT; i++) {
        size_t length = strlen(HEADER_NAMES[i]);
        if (strncasecmp(line, HEADER_NAMES[i], length) == 0) {
            copy_header_value(exchange->headers[i], line + length);
        }
    }
    int64_t wait_s = read_rate_limit(line);
    exchange->wait_s = MAX(exchange->wait_s, wait_s);
    free(line);
    return is_described(exchange) ? 0 : size * count;
}

static size_t receive_body(char *data, size_t size, size_t count, void *context) {
    struct exchange *exchange = context;
    return exchange->sink(exchange->context, data, size * count, exchange->error) ? size * count : 0;
}

static enum transfer explain_status(const struct exchange *exchange) {
    for (size_t i = 0; i < COUNT_OF(REFUSALS); i++) {
        if (strcmp(exchange->headers[HEADER_ERROR_CODE], REFUSALS[i].code) == 0) {
            error_set(exchange->error, ERROR_SETUP, "%s", REFUSALS[i].advice);
            return TRANSFER_FAILED;
        }
    }
    if (exchange->status == 429 || exchange->status >= 500) {
        error_set(exchange->error, ERROR_SETUP, "the hub answered HTTP %ld; try again later",
                  exchange->status);
        return TRANSFER_INTERRUPTED;
    }
    error_set(exchange->error, ERROR_SETUP, "%s (HTTP %ld)", UNKNOWN_MODEL, exchange->status);
    return TRANSFER_FAILED;
}

static enum transfer explain(const struct exchange *exchange, CURLcode code) {
    switch (code) {
    case CURLE_OK:
        return TRANSFER_DONE;
    case CURLE_WRITE_ERROR:
        return TRANSFER_FAILED; /* the sink has said why */
    case CURLE_HTTP_RETURNED_ERROR:
        return explain_status(exchange);
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        error_set(exchange->error, ERROR_SETUP,
                  "cannot verify the hub's certificate; set SSL_CERT_FILE to a bundle with its authority");
        return TRANSFER_FAILED;
    default:
        error_set(exchange->error, ERROR_SETUP,
                  "no answer from the hub (%s); check the network and HF_ENDPOINT, or give --model a folder",
                  curl_easy_strerror(code));
        return code == CURLE_RANGE_ERROR ? TRANSFER_NO_RANGES : TRANSFER_INTERRUPTED;
    }
}

static enum transfer perform_once(struct remote *remote, struct exchange *exchange, const char *url,
                                  int64_t offset) {
    CURL *curl = remote->curl;
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, exchange->sink ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    curl_easy_setopt(curl, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)offset);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, receive_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, exchange);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, exchange);
    CURLcode code = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &exchange->status);
    curl_off_t retry_after_s = 0;
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after_s);
    exchange->wait_s = MAX(exchange->wait_s, retry_after_s);
    return is_described(exchange) ? TRANSFER_DONE : explain(exchange, code);
}

/* Of a file, or with no `name` of the model's description. For the caller to free. */
static char *url_of(const struct remote *remote, const char *revision, const char *name) {
    char *escaped_revision = curl_easy_escape(remote->curl, revision, 0);
    const char *leaf = name ? basename(name) : "";
    char *escaped_leaf = curl_easy_escape(remote->curl, leaf, 0);
    char *url = name ? memory_format("%s/%s/resolve/%s/%.*s%s", remote->endpoint, remote->model,
                                     escaped_revision, (int)(leaf - name), name, escaped_leaf)
                     : memory_format("%s/api/models/%s/revision/%s", remote->endpoint, remote->model,
                                     escaped_revision);
    curl_free(escaped_leaf);
    curl_free(escaped_revision);
    return url;
}

static enum transfer perform(struct remote *remote, struct exchange *exchange, const char *revision,
                             const char *name, int64_t offset) {
    const struct exchange fresh = *exchange;
    int64_t waited_s = 0;
    for (;;) {
        char *url = url_of(remote, revision, name);
        enum transfer outcome = perform_once(remote, exchange, url, offset);
        free(url);
        bool is_limited = exchange->status == 429 || (exchange->status == 503 && exchange->wait_s > 0);
        if (outcome != TRANSFER_INTERRUPTED || !is_limited || !remote->patient) {
            return outcome;
        }
        if (!wait_for_rate_limit(&waited_s, exchange->wait_s, exchange->error)) {
            return TRANSFER_FAILED;
        }
        *exchange = fresh;
    }
}

bool remote_is_hex(const char *text, size_t digits) {
    return strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

static bool read_description(struct remote_file *file, const struct remote *remote,
                             const struct exchange *exchange) {
    const char *commit = exchange->headers[HEADER_COMMIT];
    const char *hash =
        exchange->headers[exchange->headers[HEADER_LINKED_ETAG][0] ? HEADER_LINKED_ETAG : HEADER_ETAG];
    curl_off_t size = -1;
    if (is_described(exchange)) {
        size = strtoll(exchange->headers[HEADER_LINKED_SIZE], NULL, 10);
    } else {
        curl_easy_getinfo(remote->curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &size);
    }
    if (!remote_is_hex(commit, COMMIT_DIGITS) || size < 0 ||
        !(remote_is_hex(hash, SHA1_DIGITS) || remote_is_hex(hash, SHA256_DIGITS))) {
        return error_set(exchange->error, ERROR_SETUP,
                         "the server gave no valid commit, hash and size for %s; check HF_ENDPOINT",
                         file->name);
    }
    snprintf(file->commit, sizeof file->commit, "%s", commit);
    snprintf(file->hash, sizeof file->hash, "%s", hash);
    file->size = size;
    return true;
}

/* A mirror may send no error code. */
static bool is_absent(const struct exchange *exchange) {
    const char *code = exchange->headers[HEADER_ERROR_CODE];
    return exchange->status == 404 && (*code == '\0' || strcmp(code, "EntryNotFound") == 0);
}

bool remote_describe(struct remote *remote, struct remote_file *file, const char *revision,
                     struct error *error) {
    for (int failures = 1;; failures++) {
        struct exchange exchange = {.error = error};
        enum transfer outcome = perform(remote, &exchange, revision, file->name, 0);
        file->exists = outcome == TRANSFER_DONE;
        if (file->exists) {
            return read_description(file, remote, &exchange);
        }
        if (outcome != TRANSFER_INTERRUPTED || !remote_wait_to_retry(remote, failures, error)) {
            return is_absent(&exchange);
        }
    }
}

static bool append_description(void *context, const char *data, size_t size, struct error *error) {
    struct buffer *text = context;
    buffer_append(text, data, size);
    return text->length <= MAX_DESCRIPTION_BYTES || error_set(error, ERROR_SETUP, NO_LIST);
}

static json_t *read_list(char commit[COMMIT_DIGITS + 1], const struct buffer *text, struct error *error) {
    json_t *description = json_loads(buffer_text(text), JSON_DECODE_INT_AS_REAL, NULL);
    const char *sha = json_string_value(json_object_get(description, "sha"));
    const json_t *files = json_object_get(description, "siblings");
    json_t *names = sha && remote_is_hex(sha, COMMIT_DIGITS) ? json_array() : NULL;
    for (size_t i = 0; names && i < json_array_size(files); i++) {
        json_t *name = json_object_get(json_array_get(files, i), "rfilename");
        json_array_append(names, json_is_string(name) ? name : NULL);
    }
    if (names) {
        memcpy(commit, sha, COMMIT_DIGITS + 1);
    } else {
        error_set(error, ERROR_SETUP, NO_LIST);
    }
    json_decref(description);
    return names;
}

json_t *remote_list(struct remote *remote, char commit[COMMIT_DIGITS + 1], const char *revision,
                    struct error *error) {
    for (int failures = 1;; failures++) {
        struct buffer text = {0};
        struct exchange exchange = {.sink = append_description, .context = &text, .error = error};
        enum transfer outcome = perform(remote, &exchange, revision, NULL, 0);
        json_t *names = outcome == TRANSFER_DONE ? read_list(commit, &text, error) : NULL;
        buffer_free(&text);
        if (outcome != TRANSFER_INTERRUPTED || !remote_wait_to_retry(remote, failures, error)) {
            return names;
        }
    }
}

enum transfer remote_read(struct remote *remote, const struct remote_file *file, int64_t offset,
                          remote_sink *sink, void *context, struct error *error) {
    struct exchange exchange = {.sink = sink, .context = context, .error = error};
    return perform(remote, &exchange, file->commit, file->name, offset);
}

struct start_download {
    struct buffer *start;
    bool (*is_enough)(const struct buffer *start);
    size_t next_try; /* the length at which to ask again */
    bool is_done;
};

static bool append_start(void *context, const char *data, size_t size, struct error *error) {
    (void)error;
    struct start_download *download = context;
    buffer_append(download->start, data, size);
    if (download->start->length >= download->next_try) {
        download->is_done = download->start->length > MAX_START_BYTES || download->is_enough(download->start);
        download->next_try = 2 * download->start->length;
    }
    return !download->is_done;
}

bool remote_read_start(struct remote *remote, const struct remote_file *file, struct buffer *start,
                       bool (*is_enough)(const struct buffer *start), struct error *error) {
    for (int failures = 1;; failures++) {
        buffer_free(start);
        struct start_download download = {start, is_enough};
        enum transfer outcome = remote_read(remote, file, 0, append_start, &download, error);
        if (outcome != TRANSFER_INTERRUPTED || !remote_wait_to_retry(remote, failures, error)) {
            return download.is_done || outcome == TRANSFER_DONE;
        }
    }
}

bool remote_wait_to_retry(const struct remote *remote, int failures, const struct error *cause) {
    if (!remote->patient || failures > MAX_RETRIES) {
        return false;
    }
    log_debug("retrying after: %s", cause->message);
    usleep(FIRST_PAUSE_US * failures);
    return true;
}
