#include "producer-tools/batch/line_request.h"

#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "producer-tools/shared/job_line.h"
#include "protocol/json_slice.h"

/* Azure's batch files leave this out. */
static const char VERSION_PREFIX[] = "/v1";

/* A route may require or limit these, so it is shown the flags' values. */
static const char *const FLAGS_FOR_THE_ROUTE[] = {"model", "max_tokens", "n"};

static const struct endpoint *find_endpoint(const struct json_slice *line, const struct json_slice *url,
                                            struct error *error) {
    struct json_slice method = json_slice_member(line, "method");
    if (method.text && !json_slice_is_word(&method, "POST")) {
        error_set(error, ERROR_INVALID_REQUEST, "method must be \"POST\"");
        return NULL;
    }
    struct buffer path = {0};
    buffer_append_text(&path, VERSION_PREFIX);
    if (json_slice_type(url) == JSON_STRING) {
        json_slice_append_text(&path, url);
    }
    const struct endpoint *endpoint = endpoint_find(path.data + strlen(VERSION_PREFIX));
    endpoint = endpoint ? endpoint : endpoint_find(path.data);
    if (!endpoint) {
        error_set(error, ERROR_INVALID_REQUEST, "the url %.*s is no route that runs jobs",
                  (int)MIN(url->length, 200), url->text);
    }
    buffer_free(&path);
    return endpoint;
}

/* Less what is overridden, which a route might make into another field. */
static void write_body(struct buffer *out, const struct json_slice *line, json_t *overrides) {
    json_t *changes = json_pack("{s:n, s:n}", "url", "method");
    const char *name;
    json_t *value;
    json_object_foreach (overrides, name, value) {
        json_object_set_new_nocheck(changes, name, json_null());
    }
    for (size_t i = 0; i < COUNT_OF(FLAGS_FOR_THE_ROUTE); i++) {
        json_object_set(changes, FLAGS_FOR_THE_ROUTE[i], json_object_get(overrides, FLAGS_FOR_THE_ROUTE[i]));
    }
    job_line_append_members(out, line, changes);
    json_decref(changes);

    /* Some responses repeat the body's. The line's own is for its row. */
    struct json_slice body = json_slice_member(line, "body");
    struct json_slice metadata = json_slice_member(&body, "metadata");
    if (json_slice_type(&metadata) == JSON_OBJECT) {
        buffer_append_text(out, ",\"metadata\":");
        job_line_append_value(out, &metadata);
    }
    buffer_append_text(out, out->length > 0 ? "}" : "{}");
    out->data[0] = '{';
}

static bool add_jobs(struct line_jobs *jobs, const struct parsed_request *parsed_request, json_t *overrides,
                     struct error *error) {
    struct json_slice_cursor prompt = {.container = &parsed_request->prompts};
    bool is_valid = true;
    for (size_t i = 0; is_valid && i < parsed_request->job_count; i++) {
        json_slice_next(&prompt);
        struct job_body *job = parsed_request_job(parsed_request, "", &prompt.value);
        is_valid = job_body_check(job, error);
        if (is_valid) {
            job_line_append_members(line_jobs_add(jobs), &job->object, overrides);
        }
        job_body_free(job);
    }
    return is_valid;
}

/* A worker takes such a line as it is, whichever of the two routes it names, and that saves reading it here.
 */
static bool is_one_job(const struct endpoint *endpoint, const struct json_slice *line) {
    if (endpoint->read != parsed_request_read_chat && endpoint->read != parsed_request_read_completion) {
        return false;
    }
    struct json_slice body = job_line_body(line);
    struct json_slice prompt = json_slice_member(&body, "prompt");
    return json_slice_type(&prompt) != JSON_ARRAY && !json_slice_member(&body, "return_token_ids").text;
}

bool line_request_compose(struct line_jobs *jobs, struct line_info *line_info, const struct json_slice *line,
                          json_t *overrides, const char *run_name, struct error *error) {
    struct json_slice url = json_slice_member(line, "url");
    const struct endpoint *endpoint = url.text ? find_endpoint(line, &url, error) : NULL;
    if (url.text && !endpoint) {
        return false;
    }
    if (!endpoint || is_one_job(endpoint, line)) {
        line_info->is_chat = job_line_is_chat(line);
        job_line_append_members(line_jobs_add(jobs), line, overrides);
        return true;
    }
    struct buffer body = {0};
    struct parsed_request parsed_request;
    write_body(&body, line, overrides);
    bool is_valid = parsed_request_read(&parsed_request, endpoint->read, body.data, body.length,
                                        clock_unix_ms(), error) &&
                    add_jobs(jobs, &parsed_request, overrides, error);
    if (is_valid) {
        line_info->endpoint = endpoint;
        line_info->responder = memory_new(1, sizeof *line_info->responder);
        line_info_begin_responder(line_info->responder, line_info, endpoint, &parsed_request, run_name);
    }
    parsed_request_free(&parsed_request);
    buffer_free(&body);
    return is_valid;
}
