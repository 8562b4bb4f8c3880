#include "tests/support/engine_rig.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "base/text.h"
#include "hub/directory_source.h"
#include "kernels/cpu/cpu.h"
#include "model/cache_plan.h"
#include "tests/support/tiny_model.h"

int rig_write_model(void **state) {
    *state = tiny_model_write(&(struct tiny_model){.seed = 1, .context_length = RIG_CONTEXT_LENGTH});
    return 0;
}

int rig_write_windowed_model(void **state) {
    *state = tiny_model_write(&(struct tiny_model){.seed = 1,
                                                   .layers = 3,
                                                   .context_length = RIG_CONTEXT_LENGTH,
                                                   .window = RIG_WINDOW_BLOCKS * RIG_BLOCK_SIZE - 5});
    return 0;
}

int rig_write_hybrid_model(void **state) {
    *state = tiny_model_write(&(struct tiny_model){
        .seed = 1, .layers = 3, .context_length = RIG_CONTEXT_LENGTH, .recurrent = true});
    return 0;
}

static int or_default(int value, int fallback) {
    return value > 0 ? value : fallback;
}

static struct runner *load_model(struct backend *backend, const char *directory,
                                 struct rig_settings settings) {
    struct error error;
    struct model_config config;
    assert_true(model_config_read(&config, DIRECTORY_SOURCE(directory), &error));
    size_t block_bytes =
        cache_plan_make(&config, &(struct model_settings){.block_size = RIG_BLOCK_SIZE}).layout.block_bytes;
    struct model_settings model_settings = {
        .limits.rows = or_default(settings.rows, 256),
        .limits.spans = or_default(settings.spans, 16),
        .limits.positions = or_default(settings.positions, RIG_CONTEXT_LENGTH),
        .block_size = RIG_BLOCK_SIZE,
        .kv_bytes = or_default(settings.block_count, 256) * block_bytes,
    };
    struct runner *runner =
        runner_load(backend, DIRECTORY_SOURCE(directory), &config, &model_settings, &error);
    if (!runner || (!settings.packs_later && !runner_use_idle_time(runner, -1, &error))) {
        fail_msg("%s", error.message);
    }
    return runner;
}

static bool wait_at_gate(struct backend *backend, struct sample_result *results, struct error *error) {
    struct gate *gate = (struct gate *)backend->ops;
    if (gate->closed) {
        sem_wait(&gate->permits);
    }
    assert_true(gate->real_ops->wait(backend, results, error));
    gate->step_count++;
    assert_true(gate->failing_step == 0 || gate->step_count <= gate->failing_step);
    return gate->step_count != gate->failing_step || error_set(error, ERROR_INTERNAL, "the device is gone");
}

static void install_gate(struct gate *gate, struct backend *backend, struct rig_settings settings) {
    gate->real_ops = backend->ops;
    gate->ops = *backend->ops;
    gate->ops.wait = wait_at_gate;
    sem_init(&gate->permits, 0, 0);
    gate->closed = settings.gated;
    gate->failing_step = settings.failing_step;
    backend->ops = &gate->ops;
}

void rig_allow_steps(struct rig *rig, int count) {
    for (int i = 0; i < count; i++) {
        sem_post(&rig->gate.permits);
    }
}

void rig_open_gate(struct rig *rig) {
    rig->gate.closed = false;
    rig_allow_steps(rig, 1);
}

struct rig *rig_start(const char *directory, struct rig_settings settings) {
    struct error error;
    struct rig *rig = memory_new(1, sizeof *rig);
    struct cpu_settings cpu = {.threads = or_default(settings.threads, 1)};
    rig->backend = settings.backend ? settings.backend : cpu_backend_new(&cpu, &error);
    assert_non_null(rig->backend);
    rig->backend->overlaps_steps = settings.overlaps_steps;
    install_gate(&rig->gate, rig->backend, settings);
    rig->runner = load_model(rig->backend, directory, settings);
    rig->tokenizer = tokenizer_load(DIRECTORY_SOURCE(directory), &error);
    assert_non_null(rig->tokenizer);
    rig->reports = mailbox_new();
    const struct model_info *info = runner_model_info(rig->runner);
    struct engine_settings engine_settings = {
        .prefix_caching = !settings.no_prefix_caching,
        .swap_bytes = settings.host_blocks * (info->kv_bytes / info->block_count),
        .speculative_tokens = settings.speculative_tokens,
    };
    rig->engine = engine_start(rig->runner, rig->tokenizer, &engine_settings, rig->reports, &error);
    assert_non_null(rig->engine);
    return rig;
}

static void free_outcome(struct outcome *outcome) {
    for (int i = 0; i < MAX_RIG_CHOICES; i++) {
        tokens_free(&outcome->answers[i].tokens);
        buffer_free(&outcome->answers[i].text);
        buffer_free(&outcome->answers[i].transcript);
        buffer_free(&outcome->answers[i].stop_string);
    }
    free(outcome);
}

void rig_stop(struct rig *rig) {
    rig_open_gate(rig);
    engine_stop(rig->engine);
    sem_destroy(&rig->gate.permits);
    for (struct message *message = mailbox_take(rig->reports); message;
         message = mailbox_take(rig->reports)) {
        engine_report_free((struct engine_report *)message);
    }
    for (size_t i = 0; i < rig->outcome_count; i++) {
        free_outcome(rig->outcomes[i]);
    }
    free(rig->outcomes);
    cache_mirror_free(&rig->mirror);
    mailbox_free(rig->reports);
    tokenizer_free(rig->tokenizer);
    runner_free(rig->runner);
    free(rig);
}

struct job *rig_job(unsigned prompt_seed, int prompt_length, int max_tokens) {
    struct job *job = memory_new(1, sizeof *job);
    for (int i = 0; i < prompt_length; i++) {
        tokens_push(&job->prompt, TINY_FIRST_BYTE + 'a' + rand_r(&prompt_seed) % 26);
    }
    job->choice_count = 1;
    job->sampling = PLAIN_SAMPLING;
    job->sampling.top_logprobs = 3;
    job->stopping.max_tokens = max_tokens;
    return job;
}

struct job *rig_repetitive_job(void) {
    struct job *job = rig_job(0, 40, 80);
    job->sampling = (struct sampling){
        .temperature = 1, .top_p = 1, .repetition_penalty = 1, .frequency_penalty = 2, .top_logprobs = 2};
    rig_add_bias(job, TINY_FIRST_BYTE + 'a', 100);
    return job;
}

void rig_add_stop_string(struct job *job, const char *text) {
    struct stopping *stopping = &job->stopping;
    size_t capacity = stopping->string_count;
    stopping->strings = memory_grow(stopping->strings, &capacity, capacity + 1, sizeof *stopping->strings);
    stopping->strings[stopping->string_count] = (struct buffer){0};
    buffer_append_text(&stopping->strings[stopping->string_count++], text);
}

void rig_add_bias(struct job *job, int32_t token, float bias) {
    size_t capacity = job->bias_count;
    job->biases = memory_grow(job->biases, &capacity, capacity + 1, sizeof *job->biases);
    job->biases[job->bias_count++] = (struct logit_bias){token, bias};
}

struct outcome *rig_submit(struct rig *rig, struct job *job) {
    struct outcome *outcome = memory_new(1, sizeof *outcome);
    outcome->handle = rig->outcome_count++;
    rig->outcomes =
        memory_grow(rig->outcomes, &rig->outcome_capacity, rig->outcome_count, sizeof *rig->outcomes);
    rig->outcomes[outcome->handle] = outcome;
    engine_submit(rig->engine, outcome->handle, job);
    return outcome;
}

static void transcribe(struct buffer *transcript, const struct output *output) {
    buffer_format(transcript, "%d [", output->token.token);
    text_append_printable(transcript, output->text, output->text_length, false);
    buffer_format(transcript, "] finish %d, stop token %d, stop string of %zu", output->finish,
                  output->stop_token, output->stop_string_length);
    if (output->top_count != NO_LOGPROBS) {
        buffer_format(transcript, ", logprob %a", output->token.logprob);
    }
    for (int i = 0; i < output->top_count; i++) {
        buffer_format(transcript, ", %d at %a", output->top[i].token, output->top[i].logprob);
    }
    buffer_append_text(transcript, "\n");
}

static void transcribe_prompt(struct buffer *transcript, const struct prompt_piece *piece) {
    const struct sample_result *result = piece->logprobs;
    buffer_format(transcript, "prompt %d at %a, rank %d", result->sampled.token, result->sampled.logprob,
                  result->rank);
    for (int i = 0; i < piece->views.by_id.top_count; i++) {
        buffer_format(transcript, ", %d at %a", result->top[i].token, result->top[i].logprob);
    }
    buffer_append_text(transcript, "\n");
}

static void record_output(struct outcome *outcome, const struct output *output) {
    assert_in_range(output->choice, 0, MAX_RIG_CHOICES - 1);
    struct answer *answer = &outcome->answers[output->choice];
    assert_int_equal(answer->finish, FINISH_NONE);
    assert_true(text_is_valid(output->text, output->text_length));
    assert_true(output->started_ms > 0);
    if (output_is_of_prompt(output)) {
        assert_int_equal(answer->tokens.count, 0);
        transcribe_prompt(&answer->transcript, &output->prompt);
        return;
    }

    tokens_push(&answer->tokens, output->token.token);
    buffer_append(&answer->text, output->text, output->text_length);
    transcribe(&answer->transcript, output);
    answer->finish = output->finish;
    answer->stop_token = output->stop_token;
    buffer_append(&answer->stop_string, output->stop_string, output->stop_string_length);
    outcome->cached_tokens = output->cached_tokens;
    outcome->ended = output->last;
}

void rig_read_report(struct rig *rig) {
    struct engine_report *report = (struct engine_report *)mailbox_wait(rig->reports);
    for (size_t i = 0; i < report->output_count; i++) {
        const struct engine_output *entry = &report->outputs[i];
        struct outcome *outcome = rig->outcomes[entry->handle];
        assert_false(outcome->ended);
        if (entry->error) {
            outcome->error = *entry->error;
            outcome->ended = true;
        } else {
            record_output(outcome, &entry->output);
        }
    }
    for (size_t i = 0; i < report->event_count; i++) {
        cache_mirror_apply(&rig->mirror, &report->events[i]);
    }
    for (size_t i = 0; i < report->reply_count; i++) {
        assert_true(rig->reply_count < MAX_RIG_REPLIES);
        rig->replies[rig->reply_count++] = report->replies[i];
        report->replies[i].bytes = (struct buffer){0};
    }
    rig->stats = report->stats;
    rig->failure = report->failure;
    engine_report_free(report);
}

struct outcome *rig_await(struct rig *rig, struct outcome *outcome) {
    while (!outcome->ended) {
        rig_read_report(rig);
    }
    return outcome;
}

struct outcome *rig_run(struct rig *rig, struct job *job) {
    return rig_await(rig, rig_submit(rig, job));
}

struct prefix_reply rig_take_reply(struct rig *rig) {
    while (rig->reply_count == 0) {
        rig_read_report(rig);
    }
    struct prefix_reply reply = rig->replies[0];
    rig->reply_count--;
    memmove(rig->replies, rig->replies + 1, rig->reply_count * sizeof reply);
    return reply;
}

void rig_await_idle(struct rig *rig) {
    const struct engine_stats *stats = &rig->stats;
    while (stats->received_jobs[PRIORITY_INTERACTIVE] + stats->received_jobs[PRIORITY_BATCH] <
               (int64_t)rig->outcome_count ||
           stats->running_sequences + stats->waiting_sequences > 0) {
        rig_read_report(rig);
    }
    assert_int_equal(stats->unstarted_jobs[PRIORITY_INTERACTIVE], 0);
    assert_int_equal(stats->unstarted_jobs[PRIORITY_BATCH], 0);
    assert_int_equal(stats->waiting_adapters | stats->running_adapters, 0);
    assert_int_equal(stats->active_blocks, 0);
}

void assert_same_answers(const struct outcome *actual, const struct outcome *expected) {
    assert_string_equal(actual->error.message, "");
    for (int i = 0; i < MAX_RIG_CHOICES; i++) {
        assert_string_equal(buffer_text(&actual->answers[i].transcript),
                            buffer_text(&expected->answers[i].transcript));
    }
}
