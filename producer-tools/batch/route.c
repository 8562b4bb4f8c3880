#include "producer-tools/batch/route.h"

#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "producer-tools/job_line.h"
#include "service/job_json.h"

/* Azure's batch files leave this out. */
static const char VERSION_PREFIX[] = "/v1";

static const char *const NOT_FOR_THE_ROUTE[] = {"url",         "method",         "custom_id",      "metadata",
                                                "priority",    "stream",         "stream_options", "id",
                                                "reply_topic", "reply_partition"};

/* A route may require these, and a flag give them. */
static const char *const FLAGS_FOR_THE_ROUTE[] = {"model", "max_tokens"};

static const struct dialect *find_dialect(const struct excerpt *line, struct error *error) {
    struct excerpt method = job_json_member(line, "method");
    struct excerpt url = job_json_member(line, "url");
    if (method.text && !excerpt_is_word(&method, "POST")) {
        error_set(error, ERROR_INVALID_REQUEST, "method must be \"POST\"");
        return NULL;
    }
    struct buffer path = {0};
    buffer_append_text(&path, VERSION_PREFIX);
    if (excerpt_type(&url) == JSON_STRING) {
        excerpt_append_text(&path, &url);
    }
    const struct dialect *dialect = dialect_find(path.data + strlen(VERSION_PREFIX));
    dialect = dialect ? dialect : dialect_find(path.data);
    if (!dialect) {
        error_set(error, ERROR_INVALID_REQUEST, "the url %.*s is no route that runs jobs",
                  (int)MIN(url.length, 200), url.text);
    }
    buffer_free(&path);
    return dialect;
}

static void write_body(struct buffer *out, const struct excerpt *line, const json_t *overrides) {
    json_t *changes = json_object();
    for (size_t i = 0; i < COUNT_OF(NOT_FOR_THE_ROUTE); i++) {
        json_object_set_new_nocheck(changes, NOT_FOR_THE_ROUTE[i], json_null());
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

bool route_compose(struct line_jobs *jobs, struct label *label, const struct excerpt *line, json_t *overrides,
                   const char *run_name, struct error *error) {
    const struct dialect *dialect = find_dialect(line, error);
    if (!dialect) {
        return false;
    }
    struct buffer body = {0};
    struct inquiry inquiry;
    write_body(&body, line, overrides);
    bool is_valid = inquiry_read(&inquiry, dialect->read, body.data, body.length, clock_unix_ms(), error) &&
                    add_jobs(jobs, &inquiry, overrides, error);
    if (is_valid) {
        label->dialect = dialect;
        label->rendering = memory_new(1, sizeof *label->rendering);
        label_begin_rendering(label->rendering, label, dialect, &inquiry, run_name);
    }
    inquiry_free(&inquiry);
    buffer_free(&body);
    return is_valid;
}
