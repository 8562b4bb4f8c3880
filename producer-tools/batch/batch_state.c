#include "producer-tools/batch/batch_state.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"

enum {
    STATE_VERSION = 1
};

static const char NAME_CHARACTERS[] = "abcdefghijklmnopqrstuvwxyz0123456789-";

/* `max_tokens` stands in for the flag's value; NULL or null is none. */
static void digest_options(char out[DIGEST_TEXT_SIZE], const struct batch_settings *settings,
                           json_t *max_tokens) {
    json_t *fields = json_copy(settings->fields);
    json_object_del(fields, "max_tokens");
    if (json_is_integer(max_tokens)) {
        json_object_set(fields, "max_tokens", max_tokens);
    }
    json_t *options = json_pack("[s?, s?, b, b, o]", settings->template, settings->id_column, settings->raw,
                                settings->ordered, fields);
    /* Without these, the digest is the first release's. */
    if (settings->keep || settings->keep_all || settings->has_schema) {
        json_array_append_new(
            options, json_pack("[O?, b, b]", settings->keep, settings->keep_all, settings->has_schema));
    }
    char *text = json_dumps(options, JSON_COMPACT | JSON_SORT_KEYS);
    struct digester *digester = digester_new();
    digester_add(digester, text, strlen(text));
    struct digest digest = digester_finish(digester);
    digest_format(out, &digest);
    digester_free(digester);
    free(text);
    json_decref(options);
}

static bool continue_from(struct batch_state *state, json_t *saved, const struct batch_settings *settings,
                          struct error *error) {
    const char *input;
    const char *options;
    const char *name;
    json_int_t since_ms;
    if (json_integer_value(json_object_get(saved, "version")) != STATE_VERSION) {
        return error_set(error, ERROR_SETUP, "%s is from another version of sluice", state->path);
    }
    if (json_unpack(saved, "{s:s, s:s, s:s, s:I}", "input", &input, "options", &options, "name", &name,
                    "since_ms", &since_ms) != 0 ||
        name[strspn(name, NAME_CHARACTERS)] || since_ms < 0) {
        return error_set(error, ERROR_SETUP, "%s is damaged", state->path);
    }
    if (strcmp(input, state->input) != 0) {
        return error_set(error, ERROR_SETUP, "%s has changed, or is not the input that %s was begun with",
                         settings->input_name, settings->output);
    }
    /* The remedy for answers that were cut off is a retry with more tokens. */
    char retried[DIGEST_TEXT_SIZE];
    digest_options(retried, settings, json_object_get(saved, "max_tokens"));
    bool is_same = strcmp(options, state->options) == 0;
    if (!is_same && strcmp(options, retried) != 0) {
        return error_set(
            error, ERROR_SETUP,
            "%s was begun with other job fields, --template, --id-column, --keep, --raw or --ordered",
            settings->output);
    }
    if (!is_same && !settings->retry_failed) {
        return error_set(error, ERROR_SETUP,
                         "%s was begun with another --max-tokens: add --retry-failed to go on with this one",
                         settings->output);
    }
    snprintf(state->name, sizeof state->name, "%s", name);
    state->since_ms = since_ms;
    /* Files of the first release have neither. */
    const json_t *partition = json_object_get(saved, "reply_partition");
    state->reply_partition = json_is_integer(partition) ? (int32_t)json_integer_value(partition) : -1;
    state->sent_line = json_integer_value(json_object_get(saved, "sent_line"));
    state->is_csv &= json_is_true(json_object_get(saved, "csv"));
    state->is_cancelling = json_is_true(json_object_get(saved, "cancelling"));
    return true;
}

bool batch_state_open(struct batch_state *state, const struct batch_settings *settings,
                      const struct input_survey *survey, const struct output_file *output,
                      struct error *error) {
    *state = (struct batch_state){
        .path = memory_format("%s.progress", settings->output),
        .max_tokens = json_object_get(settings->fields, "max_tokens"),
        .is_csv = settings->delimiter != 0,
    };
    digest_format(state->input, &survey->digest);
    digest_options(state->options, settings, state->max_tokens);
    bool has_state = file_exists(state->path);
    if (output->is_new || (!has_state && output_file_size(output) == 0)) {
        return batch_state_renew(state, error);
    }
    if (!has_state) {
        return error_set(
            error, ERROR_SETUP,
            "%s exists, and without %s it is no run to continue: remove it, or choose another -o",
            settings->output, state->path);
    }
    json_t *saved = file_read_json(state->path, error);
    bool continues = saved && continue_from(state, saved, settings, error);
    json_decref(saved);
    if (!continues) {
        struct error cause = *error;
        error_set(error, ERROR_SETUP, "%s; to start afresh, remove %s or choose another -o", cause.message,
                  settings->output);
    }
    return continues;
}

bool batch_state_save(const struct batch_state *state, struct error *error) {
    json_t *saved = json_pack(
        "{s:i, s:s, s:s, s:s, s:I, s:I, s:i, s:b, s:O?, s:b}", "version", STATE_VERSION, "input",
        state->input, "options", state->options, "name", state->name, "since_ms", (json_int_t)state->since_ms,
        "sent_line", (json_int_t)state->sent_line, "reply_partition", state->reply_partition, "cancelling",
        state->is_cancelling, "max_tokens", state->max_tokens, "csv", state->is_csv);
    char *draft = memory_format("%s.new", state->path);
    FILE *file = fopen(draft, "we");
    bool written = file && json_dumpf(saved, file, 0) == 0 && fflush(file) == 0 &&
                   fdatasync(fileno(file)) == 0 && rename(draft, state->path) == 0;
    if (!written) {
        error_set(error, ERROR_SETUP, "cannot write %s: %s", state->path, strerror(errno));
    }
    if (file) {
        fclose(file);
    }
    free(draft);
    json_decref(saved);
    return written;
}

bool batch_state_renew(struct batch_state *state, struct error *error) {
    bulk_client_random_name(state->name, "batch");
    state->since_ms = 0;
    state->sent_line = 0;
    state->reply_partition = -1;
    state->is_cancelling = false;
    return batch_state_save(state, error);
}

void batch_state_free(struct batch_state *state) {
    free(state->path);
}
