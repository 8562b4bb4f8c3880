#include "producer-tools/batch/batch_pass.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "producer-tools/batch/progress_bar.h"
#include "producer-tools/batch/window.h"
#include "producer-tools/shared/console.h"
#include "producer-tools/shared/interrupts.h"

enum {
    CHECKPOINT_MS = 5000,
    LONG_SILENCE_MS = 60000,
    SINCE_EVER = 1,   /* as a state's `since_ms` */
    HELD_WINDOWS = 4, /* with --ordered, how far answers may run ahead of the oldest line */
    LINES_AT_A_TIME = 1024,
    MAX_LINE_INFO_BYTES = 128 << 20,
};

/* Enough to gather the jobs that replace a step's answers, for which an engine may be waiting. */
static const char LINGER_MS[] = "1";

struct pass {
    struct batch *batch;
    struct bulk_client client;
    struct window window;
    struct map recalled; /* by number, the jobs of lines not reached yet that an earlier run published */
    bool publishes;
    bool input_ended;
    int64_t taken_line; /* the furthest so far; the input is read again for jobs that are lost */
    struct progress_bar progress_bar;
    int64_t checkpoint_ms;
    bool is_dated;        /* that checkpoint knew the brokers' time */
    int64_t loss_note_ms; /* when losses may be noted again */
    int64_t heard_ms;     /* when the latest record came; 0 once the silence since has been noted */
};

static bool adopt(struct pass *pass, int64_t number) {
    bool lacking = output_file_lacks(&pass->batch->output, job_number_line(number));
    if (lacking) {
        map_put(&pass->recalled, &number, sizeof number, pass);
    }
    return lacking;
}

static bool adopt_by_id(void *context, const char *id) {
    struct pass *pass = context;
    return adopt(pass, bulk_client_number(&pass->client, id));
}

static void start_jobs(struct pass *pass, int64_t line, const struct line_jobs *jobs) {
    for (size_t place = 0; place < jobs->count; place++) {
        int64_t number = job_number(line, place);
        if (map_remove(&pass->recalled, &number, sizeof number)) {
            continue;
        }
        if (line <= pass->batch->state.sent_line) {
            job_client_presume(bulk_client_job(&pass->client, number));
        } else if (pass->publishes) {
            bulk_client_publish(&pass->client, number, &jobs->members[place]);
        }
    }
}

static bool take_line(struct pass *pass, int64_t line, struct error *error) {
    struct batch *batch = pass->batch;
    pass->taken_line = line;
    bool was_sent = map_get(&pass->recalled, &line, sizeof line) || line <= batch->state.sent_line;
    if (!output_file_lacks(&batch->output, line) || (!was_sent && !pass->publishes)) {
        return true;
    }
    struct line_jobs jobs = {0};
    struct line_info line_info;
    struct error cause;
    bool usable = input_compose(batch->input, &jobs, &line_info, batch->state.name, &cause);
    /* Of several jobs, a later one may have been sent though the first was not. */
    int64_t since_ms = was_sent || pass->recalled.count > 0 ? batch->state.since_ms
                                                            : job_client_since_ms(&pass->client.jobs);
    struct pending_line *pending_line =
        window_add(&pass->window, line_info, usable ? jobs.count : 0, since_ms);
    if (usable) {
        start_jobs(pass, line, &jobs);
    } else {
        map_remove(&pass->recalled, &line, sizeof line);
        job_client_forget(bulk_client_job(&pass->client, line));
    }
    line_jobs_free(&jobs);
    return usable || window_refuse(&pass->window, pending_line, &cause, error);
}

static void publish_if_lost(struct pass *pass, int64_t line) {
    struct pending_line *pending_line = map_get(&pass->window.unanswered, &line, sizeof line);
    struct line_jobs jobs = {0};
    for (size_t place = 0; pending_line && place < pending_line->job_count; place++) {
        if (!pending_line->jobs[place].is_lost) {
            continue;
        }
        if (jobs.count == 0) {
            struct line_info line_info;
            input_compose(pass->batch->input, &jobs, &line_info, pass->batch->state.name, &(struct error){0});
            line_info_free(&line_info);
        }
        bulk_client_publish(&pass->client, job_number(line, place), &jobs.members[place]);
        window_set_lost(&pass->window, job_number(line, place), false);
    }
    line_jobs_free(&jobs);
}

static bool have_probes_failed(const struct pass *pass) {
    return pass->window.failed_probes == PROBE_LINES;
}

/* Lines that were sent before are taken whatever the window, since their answers must find them there. */
static bool wants_line(const struct pass *pass) {
    int64_t size = pass->batch->settings->window;
    bool may_publish = pass->publishes && bulk_client_has_room(&pass->client);
    if (pass->publishes && pass->window.lost_count > 0) {
        return may_publish;
    }
    bool has_room = pass->window.running_count < size && pass->window.count < HELD_WINDOWS * size &&
                    pass->window.line_info_bytes < MAX_LINE_INFO_BYTES;
    bool has_sent = pass->recalled.count > 0 || pass->taken_line < pass->batch->state.sent_line;
    return !pass->input_ended && (has_sent || (may_publish && has_room));
}

/* Jobs are not kept in memory, so one that is lost is read again from the input. */
static bool take_lines(struct pass *pass, struct error *error) {
    struct input *input = pass->batch->input;
    for (int i = 0; i < LINES_AT_A_TIME && wants_line(pass) && !have_probes_failed(pass); i++) {
        int64_t line;
        if (!input_next(input, &line, error)) {
            return false;
        }
        if (line == 0) {
            pass->input_ended = true;
            input_rewind(input);
        } else if (line <= pass->taken_line) {
            publish_if_lost(pass, line);
        } else if (pass->publishes && pass->window.lost_count > 0) {
            input_rewind(input);
        } else if (!take_line(pass, line, error)) {
            return false;
        }
    }
    return true;
}

static void on_lost(void *context, int64_t number) {
    struct pass *pass = context;
    if (!window_find(&pass->window, number)) {
        return;
    }
    window_set_lost(&pass->window, number, true);
    if (pass->publishes && clock_monotonic_ms() > pass->loss_note_ms) {
        pass->loss_note_ms = clock_monotonic_ms() + SILENCE_MS;
        progress_bar_clear(&pass->progress_bar);
        console_note("some jobs or their answers are no longer in Kafka; publishing those jobs again");
    }
}

/* After a failed write no row may follow, since only the last one may be torn. */
static void end_job(struct pass *pass, int64_t number) {
    struct error error;
    job_client_forget(bulk_client_job(&pass->client, number));
    if (!window_end_job(&pass->window, number, &error)) {
        pass->client.is_ending = true;
        kafka_link_fail(&pass->client.session.link, &error);
    }
}

static void on_record(void *context, int64_t number, const struct stream_record *record) {
    struct pass *pass = context;
    pass->heard_ms = clock_monotonic_ms();
    if (!window_find(&pass->window, number)) {
        job_client_forget(bulk_client_job(&pass->client, number));
        return;
    }
    struct result *result = window_result(&pass->window, number);
    if (!reply_add_record(&result->reply, &result->stream_decoder, record)) {
        return;
    }
    /* The first part of an answer may have gone with its topic, so such a job gets one more run. */
    if (result->stream_decoder.rule.gap_count > 0 &&
        job_client_drop_stream(bulk_client_job(&pass->client, number))) {
        window_set_lost(&pass->window, number, true);
    } else {
        end_job(pass, number);
    }
}

static void on_refused(void *context, int64_t number, const struct error *cause) {
    struct pass *pass = context;
    if (window_find(&pass->window, number)) {
        window_result(&pass->window, number)->stream_decoder.outcome.error = *cause;
        end_job(pass, number);
    }
}

/* Tells a later run where to look for the jobs in flight. */
static bool checkpoint(struct pass *pass, struct error *error) {
    struct batch_state *state = &pass->batch->state;
    int64_t since_ms = job_client_since_ms(&pass->client.jobs);
    if (since_ms > 0 && pass->recalled.count == 0 && pass->taken_line >= state->sent_line) {
        state->since_ms = since_ms;
        struct pending_line *pending_line;
        TAILQ_FOREACH (pending_line, &pass->window.pending_lines, link) {
            pending_line->since_ms = pending_line->since_ms ? pending_line->since_ms : since_ms;
            state->since_ms = MIN(state->since_ms, pending_line->since_ms);
        }
    }
    state->since_ms = MAX(state->since_ms, SINCE_EVER);
    state->reply_partition = pass->client.jobs.replies.partition;
    if (bulk_client_is_flushed(&pass->client)) {
        state->sent_line = MAX(state->sent_line, pass->taken_line);
    }
    pass->checkpoint_ms = clock_monotonic_ms();
    pass->is_dated = since_ms > 0;
    return output_file_sync(&pass->batch->output, error) && batch_state_save(state, error) &&
           input_check(pass->batch->input, error);
}

static bool attend_to_time(struct pass *pass, struct error *error) {
    int64_t now_ms = clock_monotonic_ms();
    const struct output_file *output = &pass->batch->output;
    bool has_begun = output->row_count > pass->progress_bar.done_at_start;
    if (pass->heard_ms && now_ms - pass->heard_ms > (has_begun ? LONG_SILENCE_MS : SILENCE_MS)) {
        pass->heard_ms = 0;
        progress_bar_clear(&pass->progress_bar);
        bulk_client_note_silence(&pass->client);
    }
    progress_bar_update(&pass->progress_bar, output->row_count, output->failed_count);
    bool can_be_dated = !pass->is_dated && job_client_since_ms(&pass->client.jobs) > 0 &&
                        bulk_client_is_flushed(&pass->client);
    return (now_ms - pass->checkpoint_ms < CHECKPOINT_MS && !can_be_dated) || checkpoint(pass, error);
}

static void cancel_job(void *client, const void *key, size_t size, void *value) {
    (void)value;
    int64_t number;
    memcpy(&number, key, size);
    bulk_client_cancel(client, number);
}

/* The intent is saved first, so that a later run does not take the cancelled jobs' last records for answers.
 */
static bool cancel_unanswered(struct pass *pass, struct error *error) {
    struct batch *batch = pass->batch;
    batch->state.is_cancelling = true;
    if (!window_write_ended(&pass->window, error) || !output_file_sync(&batch->output, error) ||
        !batch_state_save(&batch->state, error)) {
        return false;
    }
    struct pending_line *pending_line;
    TAILQ_FOREACH (pending_line, &pass->window.pending_lines, link) {
        for (size_t place = 0; place < pending_line->job_count; place++) {
            adopt(pass, job_number(pending_line->line_info.line, place));
        }
    }
    map_each(&pass->recalled, cancel_job, &pass->client);
    return bulk_client_finish(&pass->client, REQUEST_MS, error) && batch_state_renew(&batch->state, error);
}

static bool stop_after_probes(struct pass *pass, struct error *error) {
    return cancel_unanswered(pass, error) &&
           error_set(error, ERROR_SETUP,
                     "stopped, since the first %d lines all failed; the same command goes on with the rest. "
                     "For example, %s",
                     PROBE_LINES, pass->window.first_failure.message);
}

static bool leave_running(struct pass *pass, struct error *error) {
    progress_bar_clear(&pass->progress_bar);
    bulk_client_finish(&pass->client, SILENCE_MS, error);
    checkpoint(pass, error);
    console_note("interrupted with %" PRId64 " of %" PRId64 " rows written; %" PRId64
                 " jobs stay queued or running",
                 pass->batch->output.row_count, pass->progress_bar.total, pass->window.running_count);
    console_note("the same command collects their answers and goes on; with --cancel it stops them");
    return error_set(error, ERROR_NONE, "interrupted");
}

static bool has_work(const struct pass *pass) {
    return !pass->input_ended || pass->window.count > 0;
}

static bool work(struct pass *pass, const sigset_t *interrupts, struct error *error) {
    while (has_work(pass)) {
        if (interrupts_take(interrupts)) {
            return leave_running(pass, error);
        }
        if (have_probes_failed(pass)) {
            return pass->batch->output.row_count >= pass->progress_bar.total ||
                   stop_after_probes(pass, error);
        }
        if (!take_lines(pass, error) || !attend_to_time(pass, error)) {
            return false;
        }
        /* With an empty window too, since this also takes in the broker's reports, which make room. */
        if (!wants_line(pass) && has_work(pass) && !session_step(&pass->client.session, error)) {
            return false;
        }
    }
    return true;
}

static bool begin(struct pass *pass, struct batch *batch, struct error *error) {
    static const struct bulk_handler handler = {
        .on_record = on_record, .on_refused = on_refused, .on_lost = on_lost};
    pass->batch = batch;
    const struct row_style style = {
        .run_name = batch->state.name,
        .csv = batch->output.csv,
        .is_openai = input_survey(batch->input)->is_openai,
        .has_schema = batch->settings->has_schema,
    };
    pass->window = (struct window){&batch->output, style, batch->settings->ordered};
    window_start(&pass->window);
    input_rewind(batch->input);
    const struct bulk_settings wanted = {
        .kafka = batch->settings->kafka,
        .name = batch->state.name,
        .linger_ms = LINGER_MS,
        .reply_partition = batch->state.reply_partition,
        .handler = &handler,
        .context = pass,
    };
    struct bulk_client *client = &pass->client;
    int64_t since_ms = batch->state.since_ms;
    if (!bulk_client_open(client, &wanted, error) ||
        (since_ms && !job_client_recall(&client->jobs, client->prefix, since_ms, adopt_by_id, pass, error))) {
        return false;
    }
    job_client_start(&client->jobs);
    return true;
}

static void finish(struct pass *pass) {
    bulk_client_close(&pass->client);
    window_free(&pass->window);
    map_free(&pass->recalled, NULL);
}

bool batch_pass_run(struct batch *batch, struct error *error) {
    struct pass pass = {.publishes = true};
    bool done = begin(&pass, batch, error) && checkpoint(&pass, error);
    if (done) {
        int64_t total = input_survey(batch->input)->job_count;
        if (batch->output.row_count > 0 || pass.recalled.count > 0) {
            console_note("continuing from %" PRId64 " of %" PRId64 " rows, with %zu jobs published before",
                         batch->output.row_count, total, pass.recalled.count);
        }
        pass.progress_bar = progress_bar_start(batch->output.row_count, total);
        pass.heard_ms = clock_monotonic_ms();
        sigset_t interrupts = interrupts_hold();
        done = work(&pass, &interrupts, error) && checkpoint(&pass, error);
        pthread_sigmask(SIG_UNBLOCK, &interrupts, NULL);
        progress_bar_clear(&pass.progress_bar);
    }
    finish(&pass);
    return done;
}

static bool collect(struct pass *pass, struct error *error) {
    pass->window.probes_left = 0;
    while (wants_line(pass)) {
        if (!take_lines(pass, error)) {
            return false;
        }
    }
    if (pass->batch->state.is_cancelling) {
        return true;
    }
    pass->heard_ms = clock_monotonic_ms();
    while (pass->window.count > 0 && !consumer_has_ended(pass->client.jobs.replies.consumer) &&
           clock_monotonic_ms() - pass->heard_ms < REQUEST_MS) {
        if (!session_step(&pass->client.session, error)) {
            return false;
        }
    }
    return true;
}

bool batch_pass_cancel(struct batch *batch, struct error *error) {
    struct pass pass = {0};
    bool cancelled = begin(&pass, batch, error) && collect(&pass, error) && cancel_unanswered(&pass, error);
    if (cancelled && batch->settings->cancel) {
        console_note("cancelled %zu jobs; %s has %" PRId64 " rows, and the command without --cancel goes on",
                     pass.recalled.count, batch->output.path, batch->output.row_count);
    }
    finish(&pass);
    return cancelled;
}
