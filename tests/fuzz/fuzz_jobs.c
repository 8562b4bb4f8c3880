/* A job's JSON, through all that reads it before the engine does. */
#include "hub/directory_source.h"
#include "protocol/envelope.h"
#include "protocol/json_slice.h"
#include "protocol/prefix_keys.h"
#include "service/task.h"
#include "tests/fuzz/harness.h"

enum {
    CONTEXT = 1024,
    BLOCK_SIZE = 16,
    PUBLISHED_MS = 1000,
};

static struct preparer preparer;

static void set_up(void) {
    struct error error;
    preparer.tokenizer = harness_tokenizer();
    preparer.chat = chat_template_load(DIRECTORY_SOURCE(harness_folder()), NULL, &error);
    assert(preparer.chat);
    preparer.tool_use = tool_use_of(preparer.chat, (struct chosen_forms){0});
    preparer.info = (struct model_info){
        .config.vocabulary_size = tokenizer_size(preparer.tokenizer),
        .limits.positions = CONTEXT,
        .block_size = BLOCK_SIZE,
        .block_count = CONTEXT / BLOCK_SIZE,
    };
    preparer.defaults.sampling = PLAIN_SAMPLING;
}

/* jansson refuses some valid JSON, such as a number that no double holds. */
static void check_json_slice(const char *body, size_t length) {
    json_t *tree = json_loadb(body, length, JSON_ALLOW_NUL, NULL);
    struct json_slice object;
    struct error error;
    bool scanned = json_slice_scan_object(&object, body, length, &error);
    if (scanned) {
        struct buffer compact = {0};
        json_slice_append_compact(&compact, &object);
        harness_check_text(compact.data, compact.length);
        json_t *again = json_loadb(compact.data, compact.length, JSON_ALLOW_NUL, NULL);
        assert(!tree || json_equal(tree, again));
        json_decref(again);
        buffer_free(&compact);
    }
    json_decref(tree);
}

static void check_envelope(const struct job_body *body) {
    struct envelope envelope;
    struct error error;
    if (!envelope_read(&envelope, body, PUBLISHED_MS, &error)) {
        harness_check_error(&error, ERROR_INVALID_REQUEST);
    }
    const char *texts[] = {envelope.id, envelope.model, envelope.reply_topic, envelope.metadata};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        harness_check_text(texts[i], texts[i] ? strlen(texts[i]) : 0);
    }
    assert(envelope.reply_partition >= -1 && envelope.priority < PRIORITY_COUNT);
    envelope_free(&envelope);
}

static void check_tokens(const struct tokens *tokens) {
    for (size_t i = 0; i < tokens->count; i++) {
        assert(tokens->ids[i] >= 0 && tokens->ids[i] < preparer.info.config.vocabulary_size);
    }
}

/* The promises of job/job.h. */
static void check_job(const struct job *job) {
    const struct stopping *stopping = &job->stopping;
    assert(job->prompt.count > 0 && job->choice_count >= 1 && job->choice_count <= MAX_CHOICES);
    assert(stopping->max_tokens >= MAX(stopping->min_tokens, 1));
    assert(job->prompt.count + stopping->max_tokens <= CONTEXT);
    check_tokens(&job->prompt);
    check_tokens(&stopping->end_tokens);
    check_tokens(&stopping->stop_tokens);
    for (size_t i = 0; i < stopping->string_count; i++) {
        assert(stopping->strings[i].length > 0);
    }
    for (size_t i = 0; i < job->bias_count; i++) {
        check_tokens(&(struct tokens){&job->biases[i].token, 1});
        assert(i == 0 || job->biases[i].token != job->biases[i - 1].token);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!preparer.chat) {
        set_up();
    }
    struct job_body *body = job_body_borrow((const char *)data, size);
    check_json_slice(body->text, size);
    check_envelope(body);

    struct prefix_keys keys;
    prefix_keys_read(&keys, body, NULL);
    assert(keys.count <= MAX_PREFIX_KEYS && prefix_keys_common(&keys, &keys) == keys.count);

    struct request request;
    struct error error;
    if (task_prepare(&request, &preparer, &(struct submission){body, PUBLISHED_MS}, &error)) {
        check_job(request.job);
    } else {
        harness_check_error(&error,
                            error.code == ERROR_CONTEXT_LENGTH_EXCEEDED ? error.code : ERROR_INVALID_REQUEST);
    }
    request_free(&request);
    job_body_free(body);
    return 0;
}
