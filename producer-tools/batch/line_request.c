#include "producer-tools/batch/line_request.h"

#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "producer-tools/shared/job_line.h"
#include "protocol/job_json.h"

/* Azure's batch files leave this out. */
static const char VERSION_PREFIX[] = "/v1";

/* A route may require or limit these, so it is shown the flags' values. */
static const char *const FLAGS_FOR_THE_ROUTE[] = {"model", "max_tokens", "n"};

static const struct dialect *find_dialect(const struct excerpt *line, const struct excerpt *url,
                                          struct error *error) {
    struct excerpt method = job_json_member(line, "method");
    if (method.text && !excerpt_is_word(&method, "POST")) {
        error_set(error, ERROR_INVALID_REQUEST, "method must be \"POST\"");
        return NULL;
    }
    struct buffer path = {0};
    buffer_append_text(&path, VERSION_PREFIX);
    if (excerpt_type(url) == JSON_STRING) {
        excerpt_append_text(&path, url);
    }
    const struct dialect *dialect = dialect_find(path.data + strlen(VERSION_PREFIX));
    dialect = dialect ? dialect : dialect_find(path.data);
    if (!dialect) {
        error_set(error, ERROR_INVALID_REQUEST, "the url %.*s is no route that runs jobs",
                  (int)MIN(url->length, 200), url->text);
    }
    buffer_free(&path);
    return dialect;
}

/* Less what is overridden, which a route might make into another field. */
static void write_body(struct buffer *out, const struct excerpt *line, json_t *overrides) {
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
    struct excerpt body = job_json_member(line, "body");
    struct excerpt metadata = job_json_member(&body, "metadata");
    if (excerpt_type(&metadata) == JSON_OBJECT) {
        buffer_append_text(out, ",\"metadata\":");
        job_line_append_value(out, &metadata);
    }
    buffer_append_text(out, out->length > 0 ? "}" : "{}");
    out->data[0] = '{';
}

static bool add_jobs(struct line_jobs *jobs, const struct inquiry *inquiry, json_t *overrides,
                     struct error *error) {
    struct excerpt_cursor prompt = {.container = &inquiry->prompts};
    struct buffer text = {0};
    bool is_valid = true;
    for (size_t i = 0; is_valid && i < inquiry->job_count; i++) {
        excerpt_next(&prompt);
        buffer_truncate(&text, 0);
        inquiry_write_job(&text, inquiry, "", &prompt.value);
        struct excerpt job;
        is_valid = members_scan_job(&job, text.data, text.length, error);
        if (is_valid) {
            job_line_append_members(line_jobs_add(jobs), &job, overrides);
        }
    }
    buffer_free(&text);
    return is_valid;
}

/* A worker takes such a line as it is, whichever of the two routes it names, and that saves reading it here.
 */
static bool is_one_job(const struct dialect *dialect, const struct excerpt *line) {
    if (dialect->read != inquiry_read_chat && dialect->read != inquiry_read_completion) {
        return false;
    }
    struct excerpt body = job_line_body(line);
    struct excerpt prompt = job_json_member(&body, "prompt");
    return excerpt_type(&prompt) != JSON_ARRAY && !job_json_member(&body, "return_token_ids").text;
}

bool line_request_compose(struct line_jobs *jobs, struct line_info *line_info, const struct excerpt *line,
                          json_t *overrides, const char *run_name, struct error *error) {
    struct excerpt url = job_json_member(line, "url");
    const struct dialect *dialect = url.text ? find_dialect(line, &url, error) : NULL;
    if (url.text && !dialect) {
        return false;
    }
    if (!dialect || is_one_job(dialect, line)) {
        line_info->is_chat = job_line_is_chat(line);
        job_line_append_members(line_jobs_add(jobs), line, overrides);
        return true;
    }
    struct buffer body = {0};
    struct inquiry inquiry;
    write_body(&body, line, overrides);
    bool is_valid = inquiry_read(&inquiry, dialect->read, body.data, body.length, clock_unix_ms(), error) &&
                    add_jobs(jobs, &inquiry, overrides, error);
    if (is_valid) {
        line_info->dialect = dialect;
        line_info->rendering = memory_new(1, sizeof *line_info->rendering);
        line_info_begin_rendering(line_info->rendering, line_info, dialect, &inquiry, run_name);
    }
    inquiry_free(&inquiry);
    buffer_free(&body);
    return is_valid;
}
