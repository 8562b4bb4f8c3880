#include "producer-tools/batch/batch_pass.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "producer-tools/batch/progress_bar.h"
#include "producer-tools/batch/window.h"
#include "producer-tools/shared/bootstrap.h"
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
    struct job_client *job_client;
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

static bool adopt(void *context, int64_t number) {
    struct pass *pass = context;
    bool lacking = output_file_lacks(&pass->batch->output, job_number_line(number));
    if (lacking) {
        map_put(&pass->recalled, &number, sizeof number, pass);
    }
    return lacking;
}

static void start_jobs(struct pass *pass, int64_t line, const struct line_jobs *jobs) {
    for (size_t place = 0; place < jobs->count; place++) {
        int64_t number = job_number(line, place);
        if (map_remove(&pass->recalled, &number, sizeof number)) {
            continue;
        }
        if (line <= pass->batch->state.sent_line) {
            job_client_presume(pass->job_client, number);
        } else if (pass->publishes) {
            job_client_publish(pass->job_client, number, &jobs->members[place]);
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
    int64_t since_ms =
        was_sent || pass->recalled.count > 0 ? batch->state.since_ms : job_client_since_ms(pass->job_client);
    struct pending_line *pending_line =
        window_add(&pass->window, line_info, usable ? jobs.count : 0, since_ms);
    if (usable) {
        start_jobs(pass, line, &jobs);
    } else {
        map_remove(&pass->recalled, &line, sizeof line);
        job_client_forget(pass->job_client, line);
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
        job_client_publish(pass->job_client, job_number(line, place), &jobs.members[place]);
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
    bool may_publish = pass->publishes && job_client_has_room(pass->job_client);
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

static void take_losses(struct pass *pass) {
    int64_t count = 0;
    for (int64_t number; job_client_take_lost(pass->job_client, &number);) {
        if (window_find(&pass->window, number)) {
            window_set_lost(&pass->window, number, true);
            count++;
        }
    }
    if (count > 0 && pass->publishes && clock_monotonic_ms() > pass->loss_note_ms) {
        pass->loss_note_ms = clock_monotonic_ms() + SILENCE_MS;
        progress_bar_clear(&pass->progress_bar);
        console_note("some jobs or their answers are no longer in Kafka; publishing those jobs again");
    }
}

static enum reader_result take_record(struct pass *pass, struct error *error) {
    int64_t number;
    struct stream_record record;
    enum reader_result result = job_client_next(pass->job_client, &number, &record, error);
    if (result == READER_RECORD) {
        pass->heard_ms = clock_monotonic_ms();
        result = window_take_record(&pass->window, number, &record, error) ? READER_RECORD : READER_FAILED;
        stream_record_free(&record);
        if (!window_find(&pass->window, number)) {
            job_client_forget(pass->job_client, number);
        }
    }
    take_losses(pass);
    return result;
}

/* Tells a later run where to look for the jobs in flight. */
static bool checkpoint(struct pass *pass, struct error *error) {
    struct batch_state *state = &pass->batch->state;
    int64_t since_ms = job_client_since_ms(pass->job_client);
    if (since_ms > 0 && pass->recalled.count == 0 && pass->taken_line >= state->sent_line) {
        state->since_ms = since_ms;
        struct pending_line *pending_line;
        TAILQ_FOREACH (pending_line, &pass->window.pending_lines, link) {
            pending_line->since_ms = pending_line->since_ms ? pending_line->since_ms : since_ms;
            state->since_ms = MIN(state->since_ms, pending_line->since_ms);
        }
    }
    state->since_ms = MAX(state->since_ms, SINCE_EVER);
    state->reply_partition = job_client_reply_partition(pass->job_client);
    if (job_client_is_flushed(pass->job_client)) {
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
        job_client_note_silence(pass->job_client);
    }
    progress_bar_update(&pass->progress_bar, output->row_count, output->failed_count);
    bool can_be_dated = !pass->is_dated && job_client_since_ms(pass->job_client) > 0 &&
                        job_client_is_flushed(pass->job_client);
    return (now_ms - pass->checkpoint_ms < CHECKPOINT_MS && !can_be_dated) || checkpoint(pass, error);
}

static void cancel_job(void *job_client, const void *key, size_t size, void *value) {
    (void)value;
    int64_t number;
    memcpy(&number, key, size);
    job_client_cancel(job_client, number);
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
    map_each(&pass->recalled, cancel_job, pass->job_client);
    return job_client_flush(pass->job_client, REQUEST_MS, error) && batch_state_renew(&batch->state, error);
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
    job_client_flush(pass->job_client, SILENCE_MS, error);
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
        if (!wants_line(pass) && has_work(pass) && take_record(pass, error) == READER_FAILED) {
            return false;
        }
    }
    return true;
}

static bool begin(struct pass *pass, struct batch *batch, struct error *error) {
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
    pass->job_client = job_client_new(batch->settings->kafka, batch->state.name, LINGER_MS,
                                      batch->state.reply_partition, error);
    return pass->job_client &&
           (!batch->state.since_ms ||
            job_client_recall(pass->job_client, batch->state.since_ms, adopt, pass, error));
}

static void finish(struct pass *pass) {
    job_client_free(pass->job_client);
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
    enum reader_result result = READER_NOTHING;
    pass->heard_ms = clock_monotonic_ms();
    while (pass->window.count > 0 && result != READER_AT_END && result != READER_FAILED &&
           clock_monotonic_ms() - pass->heard_ms < REQUEST_MS) {
        result = take_record(pass, error);
    }
    return result != READER_FAILED;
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
