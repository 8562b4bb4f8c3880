#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "app/checkpoint.h"
#include "app/modes.h"
#include "base/log.h"
#include "base/text.h"
#include "protocol/json_text.h"
#include "service/lifecycle.h"

struct answer {
    struct event_base *loop;
    struct lifecycle job;
    struct error *error;
    bool in_reasoning;
    bool complete;
};

static void on_error(void *context, const struct error *error) {
    struct answer *answer = context;
    *answer->error = *error;
    event_base_loopbreak(answer->loop);
}

static void show_reasoning(struct answer *answer, const struct output *output) {
    struct buffer shown = {0};
    text_append_printable(&shown, output->reasoning, output->reasoning_length, true);
    answer->in_reasoning |= output->reasoning_length > 0;
    if (answer->in_reasoning && (output->text_length > 0 || output->last)) {
        buffer_append_text(&shown, "\n");
        answer->in_reasoning = false;
    }
    fputs(buffer_text(&shown), stderr);
    buffer_free(&shown);
}

static void on_output(void *context, const struct output *output) {
    struct answer *answer = context;
    show_reasoning(answer, output);
    struct buffer shown = {0};
    if (isatty(STDOUT_FILENO)) {
        text_append_printable(&shown, output->text, output->text_length, true);
    } else {
        buffer_append(&shown, output->text, output->text_length);
    }
    buffer_append_text(&shown, output->last ? "\n" : "");
    bool written = fwrite(shown.data, 1, shown.length, stdout) == shown.length && fflush(stdout) == 0;
    if (!written) {
        error_set(answer->error, ERROR_SETUP, "cannot write the answer: %s", strerror(errno));
        lifecycle_pause(&answer->job);
    }
    buffer_free(&shown);
    if (output->last || !written) {
        answer->complete = written;
        event_base_loopbreak(answer->loop);
    }
}

static void ask(struct answer *answer, const char *prompt, int adapter) {
    struct buffer text = {0};
    buffer_append_text(&text, "{\"messages\":[{\"role\":\"user\"");
    json_text_append_member(&text, "content", prompt);
    buffer_append_text(&text, "}]}");
    answer->job.body = job_body_new(text.data, text.length);
    lifecycle_start(&answer->job, PRIORITY_INTERACTIVE, adapter);
    event_base_dispatch(answer->loop);
    lifecycle_free(&answer->job);
}

bool mode_answer_prompt(struct event_base *loop, const struct settings *settings, struct error *error) {
    if (!text_is_valid(settings->prompt, strlen(settings->prompt))) {
        return error_set(error, ERROR_SETUP, "--prompt must be UTF-8 text");
    }
    if (settings->lora_modules.count > 1) {
        return error_set(error, ERROR_SETUP,
                         "--prompt is answered with the adapter of --lora-modules, so give only one");
    }
    struct checkpoint checkpoint = {0};
    struct answer answer = {loop, {.callbacks = {NULL, on_output, on_error}, .context = &answer}, error};
    if (checkpoint_load(&checkpoint, settings, error)) {
        struct service_settings wanted = checkpoint_service_settings(&checkpoint, settings);
        wanted.on_failure = main_fail;
        answer.job.service = service_new(loop, &wanted, error);
    }
    if (answer.job.service) {
        if (settings->common.log_level == LOG_LEVEL_INFO) {
            log_set_level(LOG_LEVEL_WARNING); /* or a terminal would mix the log into the answer */
        }
        ask(&answer, settings->prompt, (int)settings->lora_modules.count);
        service_free(answer.job.service);
    }
    checkpoint_free(&checkpoint);
    return answer.complete;
}
