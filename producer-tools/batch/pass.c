#include "producer-tools/batch/pass.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "producer-tools/batch/meter.h"
#include "producer-tools/batch/window.h"
#include "producer-tools/connection.h"
#include "producer-tools/interrupts.h"

enum {
    CHECKPOINT_MS = 5000,
    LONG_SILENCE_MS = 60000,
    CLOCK_MARGIN_MS = 60000, /* for a broker that stamps records by its own clock */
    HELD_WINDOWS = 4,        /* with --ordered, how far answers may run ahead of the oldest line */
    LINES_AT_A_TIME = 1024,
};

/* Enough to gather the jobs that replace a step's answers, for which an engine may be waiting. */
static const char LINGER_MS[] = "1";

struct pass {
    struct batch *batch;
    struct courier *courier;
    struct window window;
    struct map recalled; /* the lines not reached yet whose jobs an earlier run published */
    bool publishes;
    bool input_ended;
    struct buffer members;
    struct meter meter;
    int64_t checkpoint_ms;
    int64_t heard_ms; /* when the latest record came; 0 once the silence since has been noted */
};

static bool adopt(void *context, int64_t line) {
    struct pass *pass = context;
    bool lacking = output_lacks(&pass->batch->output, line);
    if (lacking) {
        map_put(&pass->recalled, &line, sizeof line, pass);
    }
    return lacking;
}

static bool take_line(struct pass *pass, int64_t line, struct error *error) {
    struct batch *batch = pass->batch;
    bool recalled = map_remove(&pass->recalled, &line, sizeof line);
    if (!output_lacks(&batch->output, line) || (!recalled && !pass->publishes)) {
        return true;
    }
    struct label label;
    struct error cause;
    buffer_truncate(&pass->members, 0);
    bool usable = input_compose(batch->input, &pass->members, &label, &cause);
    int64_t since_ms = recalled ? batch->state.since_ms : clock_unix_ms() - CLOCK_MARGIN_MS;
    struct flight *flight = window_add(&pass->window, label, since_ms);
    if (!usable) {
        return window_refuse(&pass->window, flight, &cause, error);
    }
    return recalled || courier_publish(pass->courier, line, &pass->members, error);
}

static bool has_failed_trial(const struct pass *pass) {
    return pass->window.failed_trials == TRIAL_LINES;
}

/* Recalled lines are taken whatever the window, since their answers must find them there. */
static bool wants_line(const struct pass *pass) {
    int64_t size = pass->batch->settings->window;
    bool has_room = pass->publishes && (int64_t)pass->window.unanswered.count < size &&
                    pass->window.count < HELD_WINDOWS * size && courier_has_room(pass->courier);
    return !pass->input_ended && (pass->recalled.count > 0 || has_room);
}

static bool take_lines(struct pass *pass, struct error *error) {
    for (int i = 0; i < LINES_AT_A_TIME && wants_line(pass) && !has_failed_trial(pass); i++) {
        int64_t line = input_next(pass->batch->input);
        pass->input_ended = line == 0;
        if (line && !take_line(pass, line, error)) {
            return false;
        }
    }
    return true;
}

static enum reader_result take_record(struct pass *pass, struct error *error) {
    int64_t line;
    struct stream_record record;
    enum reader_result result = courier_next(pass->courier, &line, &record, error);
    if (result != READER_RECORD) {
        return result;
    }
    pass->heard_ms = clock_monotonic_ms();
    bool taken = window_take_record(&pass->window, line, &record, error);
    stream_record_free(&record);
    return taken ? READER_RECORD : READER_FAILED;
}

/* Only shortens the search for published jobs when the run is continued. */
static bool checkpoint(struct pass *pass, struct error *error) {
    struct batch *batch = pass->batch;
    if (pass->recalled.count == 0) {
        batch->state.since_ms = clock_unix_ms() - CLOCK_MARGIN_MS;
        struct flight *flight;
        TAILQ_FOREACH (flight, &pass->window.flights, link) {
            batch->state.since_ms = MIN(batch->state.since_ms, flight->since_ms);
        }
    }
    pass->checkpoint_ms = clock_monotonic_ms();
    return input_check(batch->input, error) && output_sync(&batch->output, error) &&
           state_save(&batch->state, error);
}

static bool attend_to_time(struct pass *pass, struct error *error) {
    int64_t now_ms = clock_monotonic_ms();
    const struct output_file *output = &pass->batch->output;
    bool has_begun = output->row_count > pass->meter.done_at_start;
    if (pass->heard_ms && now_ms - pass->heard_ms > (has_begun ? LONG_SILENCE_MS : SILENCE_MS)) {
        pass->heard_ms = 0;
        meter_clear(&pass->meter);
        courier_note_silence(pass->courier);
        console_note(
            "to publish the unanswered jobs anew: Ctrl-C, the same command with --cancel, then without");
    }
    meter_update(&pass->meter, output->row_count, output->failed_count);
    return now_ms - pass->checkpoint_ms < CHECKPOINT_MS || checkpoint(pass, error);
}

struct cancelling {
    struct courier *courier;
    struct error *error;
    bool succeeded;
};

static void cancel_line(void *context, const void *key, size_t size, void *value) {
    (void)value;
    struct cancelling *cancelling = context;
    int64_t line;
    memcpy(&line, key, size);
    cancelling->succeeded =
        cancelling->succeeded && courier_cancel(cancelling->courier, line, cancelling->error);
}

/* The intent is saved first, so that a later run does not take the cancelled jobs' last records for answers.
 */
static bool cancel_unanswered(struct pass *pass, struct error *error) {
    struct batch *batch = pass->batch;
    batch->state.is_cancelling = true;
    if (!window_write_ended(&pass->window, error) || !output_sync(&batch->output, error) ||
        !state_save(&batch->state, error)) {
        return false;
    }
    struct flight *flight;
    TAILQ_FOREACH (flight, &pass->window.flights, link) {
        map_put(&pass->recalled, &flight->label.line, sizeof flight->label.line, pass);
    }
    struct cancelling cancelling = {pass->courier, error, true};
    map_each(&pass->recalled, cancel_line, &cancelling);
    return cancelling.succeeded && courier_flush(pass->courier, REQUEST_MS, error) &&
           state_renew(&batch->state, error);
}

static bool stop_after_trial(struct pass *pass, struct error *error) {
    return cancel_unanswered(pass, error) &&
           error_set(error, ERROR_SETUP,
                     "stopped, since the first %d lines all failed; the same command goes on with the rest. "
                     "For example: %s",
                     TRIAL_LINES, pass->window.first_failure.data);
}

static bool leave_running(struct pass *pass, struct error *error) {
    meter_clear(&pass->meter);
    courier_flush(pass->courier, SILENCE_MS, error);
    console_note("interrupted with %" PRId64 " of %" PRId64 " rows written; %zu jobs stay queued or running",
                 pass->batch->output.row_count, pass->meter.total, pass->window.unanswered.count);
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
        if (has_failed_trial(pass)) {
            return pass->batch->output.row_count >= pass->meter.total || stop_after_trial(pass, error);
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
    pass->window = (struct window){&batch->output, batch->state.name, input_survey(batch->input)->is_openai,
                                   batch->settings->ordered};
    window_start(&pass->window);
    input_rewind(batch->input);
    pass->courier = courier_new(batch->settings->kafka, batch->state.name, LINGER_MS, error);
    return pass->courier && (!batch->state.since_ms ||
                             courier_recall(pass->courier, batch->state.since_ms, adopt, pass, error));
}

static void finish(struct pass *pass) {
    courier_free(pass->courier);
    window_free(&pass->window);
    map_free(&pass->recalled, NULL);
    buffer_free(&pass->members);
}

bool pass_run(struct batch *batch, struct error *error) {
    struct pass pass = {.publishes = true};
    bool done = begin(&pass, batch, error) && checkpoint(&pass, error);
    if (done) {
        int64_t total = input_survey(batch->input)->job_count;
        if (batch->output.row_count > 0 || pass.recalled.count > 0) {
            console_note("continuing from %" PRId64 " of %" PRId64 " rows, with %zu jobs published before",
                         batch->output.row_count, total, pass.recalled.count);
        }
        pass.meter = meter_start(batch->output.row_count, total);
        pass.heard_ms = clock_monotonic_ms();
        sigset_t interrupts = interrupts_hold();
        done = work(&pass, &interrupts, error) && checkpoint(&pass, error);
        pthread_sigmask(SIG_UNBLOCK, &interrupts, NULL);
        meter_clear(&pass.meter);
    }
    finish(&pass);
    return done;
}

static bool collect(struct pass *pass, struct error *error) {
    pass->window.trials_left = 0;
    while (wants_line(pass)) {
        if (!take_lines(pass, error)) {
            return false;
        }
    }
    enum reader_result result = READER_NOTHING;
    pass->heard_ms = clock_monotonic_ms();
    while (pass->window.count > 0 && result != READER_AT_END && result != READER_FAILED &&
           clock_monotonic_ms() - pass->heard_ms < REQUEST_MS) {
        result = take_record(pass, error);
    }
    return result != READER_FAILED;
}

bool pass_cancel(struct batch *batch, struct error *error) {
    struct pass pass = {0};
    bool cancelled = begin(&pass, batch, error) && (batch->state.is_cancelling || collect(&pass, error)) &&
                     cancel_unanswered(&pass, error);
    if (cancelled && batch->settings->cancel) {
        console_note("cancelled %zu jobs; %s has %" PRId64 " rows, and the command without --cancel goes on",
                     pass.recalled.count, batch->output.path, batch->output.row_count);
    }
    finish(&pass);
    return cancelled;
}
