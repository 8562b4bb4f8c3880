#include <curl/curl.h>
#include <string.h>

#include "base/memory.h"
#include "base/watch.h"
#include "producer-tools/bench/load.h"

enum {
    MAX_EVENT_BYTES = 8 << 20,
    MAX_QUOTED_BYTES = 300,
    CONNECT_S = 10,
    WAIT_MS = 1000,
};

struct call {
    struct bench_stats *bench_stats;
    struct stopwatch watch;
    struct buffer line;   /* not ended yet */
    struct buffer quoted; /* the start of the reply, for an error's message */
    json_t *last;         /* the latest chunk with `usage` or an `error` */
};

struct http_load {
    struct load *load;
    CURLM *calls;
    struct curl_slist *headers;
    char *base; /* ends in /v1 */
};

/* A chat's opening chunk, with only the role, may come before any token. */
static bool has_tokens(const json_t *chunk) {
    const json_t *choice = json_array_get(json_object_get(chunk, "choices"), 0);
    const json_t *delta = json_object_get(choice, "delta");
    return json_string_length(json_object_get(choice, "text")) > 0 ||
           json_string_length(json_object_get(delta, "content")) > 0 ||
           json_string_length(json_object_get(delta, "reasoning_content")) > 0 ||
           json_array_size(json_object_get(delta, "tool_calls")) > 0;
}

static void take_line(struct call *call) {
    static const char field[] = "data:";
    if (strncmp(buffer_text(&call->line), field, strlen(field)) != 0) {
        return;
    }
    json_t *chunk = json_loads(call->line.data + strlen(field), JSON_ALLOW_NUL, NULL);
    if (has_tokens(chunk)) {
        bench_stats_chunk(call->bench_stats, &call->watch);
    }
    bool is_last =
        json_is_object(json_object_get(chunk, "usage")) || json_is_object(json_object_get(chunk, "error"));
    if (is_last && !json_is_object(json_object_get(call->last, "error"))) {
        json_decref(call->last);
        call->last = json_incref(chunk);
    }
    json_decref(chunk);
}

static size_t take_bytes(char *bytes, size_t size, size_t count, void *context) {
    struct call *call = context;
    const char *end = bytes + size * count;
    buffer_append(&call->quoted, bytes, MIN(size * count, MAX_QUOTED_BYTES - call->quoted.length));
    for (char *newline; (newline = memchr(bytes, '\n', (size_t)(end - bytes))); bytes = newline + 1) {
        buffer_append(&call->line, bytes, (size_t)(newline - bytes));
        take_line(call);
        buffer_truncate(&call->line, 0);
    }
    buffer_append(&call->line, bytes, (size_t)(end - bytes));
    return call->line.length > MAX_EVENT_BYTES ? 0 : size * count;
}

static void start_call(struct http_load *run) {
    struct load *load = run->load;
    const struct request *request = &load->workload.requests[load->bench_stats.sent_count];
    char *url = memory_format("%s%s/completions", run->base, request->is_chat ? "/chat" : "");
    char *body = memory_format("{%s}", request->members.data + 1);
    struct call *call = memory_new(1, sizeof *call);
    CURL *handle = curl_easy_init();
    curl_easy_setopt(handle, CURLOPT_URL, url);
    curl_easy_setopt(handle, CURLOPT_PROXY, "");
    curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_S);
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, run->headers);
    curl_easy_setopt(handle, CURLOPT_COPYPOSTFIELDS, body);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, take_bytes);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, call);
    curl_easy_setopt(handle, CURLOPT_PRIVATE, call);
    call->bench_stats = &load->bench_stats;
    call->watch = bench_stats_send(&load->bench_stats);
    curl_multi_add_handle(run->calls, handle);
    free(body);
    free(url);
}

static void end_call(struct http_load *run, CURL *handle, CURLcode code) {
    struct call *call;
    long status;
    curl_easy_getinfo(handle, CURLINFO_PRIVATE, &call);
    curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
    if (code != CURLE_OK) {
        bench_stats_fail(call->bench_stats, curl_easy_strerror(code));
    } else if (status != 200) {
        char *cause = memory_format("HTTP %ld: %s", status, buffer_text(&call->quoted));
        bench_stats_fail(call->bench_stats, cause);
        free(cause);
    } else {
        bench_stats_end(call->bench_stats, &call->watch, call->last);
    }
    curl_multi_remove_handle(run->calls, handle);
    curl_easy_cleanup(handle);
    buffer_free(&call->line);
    buffer_free(&call->quoted);
    json_decref(call->last);
    free(call);
}

static void drive(struct http_load *run) {
    while (!load_is_done(run->load)) {
        while (load_may_send(run->load)) {
            start_call(run);
        }
        int count;
        curl_multi_poll(run->calls, NULL, 0, WAIT_MS, NULL);
        curl_multi_perform(run->calls, &count);
        for (CURLMsg *ended; (ended = curl_multi_info_read(run->calls, &count));) {
            end_call(run, ended->easy_handle, ended->data.result);
        }
    }
}

static char *base_of(const char *url) {
    size_t length = strlen(url) - (url[strlen(url) - 1] == '/');
    bool has_version = strncmp(url + length - strlen("/v1"), "/v1", strlen("/v1")) == 0;
    return memory_format("%.*s%s", (int)length, url, has_version ? "" : "/v1");
}

bool load_run_http(struct load *load, const char *url, const char *api_key, struct error *error) {
    if (strncmp(url, "http://", strlen("http://")) != 0 &&
        strncmp(url, "https://", strlen("https://")) != 0) {
        return error_set(error, ERROR_SETUP, "--url must begin with http:// or https://");
    }
    watch_raise_descriptor_limit(); /* each request in flight takes a socket */
    curl_global_init(CURL_GLOBAL_DEFAULT);
    struct http_load run = {load, curl_multi_init(), NULL, base_of(url)};
    run.headers = curl_slist_append(curl_slist_append(NULL, "Content-Type: application/json"), "Expect:");
    if (api_key) {
        char *header = memory_format("Authorization: Bearer %s", api_key);
        run.headers = curl_slist_append(run.headers, header);
        free(header);
    }
    drive(&run);
    curl_multi_cleanup(run.calls);
    curl_slist_free_all(run.headers);
    free(run.base);
    curl_global_cleanup();
    return true;
}
