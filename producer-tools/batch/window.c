#include "producer-tools/batch/window.h"

#include <string.h>

#include "base/memory.h"

void window_start(struct window *window) {
    TAILQ_INIT(&window->flights);
    bool has_answers = window->output->row_count > window->output->failed_count;
    window->trials_left = has_answers ? 0 : TRIAL_LINES;
}

static void clear_result(struct result *result) {
    reply_free(&result->reply);
    reading_free(&result->reading);
}

static void drop_results(struct flight *flight) {
    for (size_t i = 0; flight->results && i < flight->job_count; i++) {
        clear_result(&flight->results[i]);
    }
    free(flight->results);
    flight->results = NULL;
}

static void drop(struct window *window, struct flight *flight) {
    TAILQ_REMOVE(&window->flights, flight, link);
    window->count--;
    window->label_bytes -= label_bytes(&flight->label);
    drop_results(flight);
    label_free(&flight->label);
    buffer_free(&flight->row);
    free(flight);
}

void window_free(struct window *window) {
    for (struct flight *next, *flight = TAILQ_FIRST(&window->flights); flight; flight = next) {
        next = TAILQ_NEXT(flight, link);
        drop(window, flight);
    }
    map_free(&window->unanswered, NULL);
}

struct flight *window_add(struct window *window, struct label label, size_t job_count, int64_t since_ms) {
    struct flight *flight = memory_new(1, sizeof *flight + job_count * sizeof *flight->jobs);
    flight->job_count = flight->running_count = job_count;
    window->running_count += (int64_t)job_count;
    flight->label = label;
    flight->since_ms = since_ms;
    flight->on_trial = window->trials_left > 0;
    window->trials_left -= flight->on_trial;
    TAILQ_INSERT_TAIL(&window->flights, flight, link);
    window->count++;
    window->label_bytes += label_bytes(&label);
    map_put(&window->unanswered, &label.line, sizeof label.line, flight);
    return flight;
}

static struct flight *find_flight(const struct window *window, int64_t number) {
    int64_t line = job_number_line(number);
    return map_get(&window->unanswered, &line, sizeof line);
}

struct flight_job *window_find(const struct window *window, int64_t number) {
    struct flight *flight = find_flight(window, number);
    size_t place = job_number_place(number);
    return flight && place < flight->job_count && !flight->jobs[place].has_ended ? &flight->jobs[place]
                                                                                 : NULL;
}

void window_set_lost(struct window *window, int64_t number, bool is_lost) {
    struct flight *flight = find_flight(window, number);
    size_t place = job_number_place(number);
    struct flight_job *job = &flight->jobs[place];
    window->lost_count += is_lost - job->is_lost;
    job->is_lost = is_lost;
    if (is_lost && flight->results) {
        clear_result(&flight->results[place]);
        job->origin[0] = '\0';
    }
}

static bool write_and_drop(struct window *window, struct flight *flight, struct error *error) {
    bool written = output_write(window->output, flight->label.line, &flight->row, flight->failed, error);
    drop(window, flight);
    return written;
}

static bool write_from_first(struct window *window, bool past_gaps, struct error *error) {
    for (struct flight *next, *flight = TAILQ_FIRST(&window->flights); flight; flight = next) {
        next = TAILQ_NEXT(flight, link);
        bool ended = flight->row.length > 0;
        if (!ended && !past_gaps) {
            break;
        }
        if (ended && !write_and_drop(window, flight, error)) {
            return false;
        }
    }
    return true;
}

bool window_write_ended(struct window *window, struct error *error) {
    return write_from_first(window, true, error);
}

static bool end(struct window *window, struct flight *flight, const struct result *results, size_t count,
                struct error *error) {
    struct error cause;
    enum row_kind kind = row_write(&flight->row, &cause, &window->style, &flight->label, results, count);
    flight->failed = kind != ROW_ANSWER;
    drop_results(flight);
    map_remove(&window->unanswered, &flight->label.line, sizeof flight->label.line);
    if (flight->on_trial && kind == ROW_ERROR && window->failed_trials++ == 0) {
        window->first_failure = cause;
    }
    return window->ordered ? write_from_first(window, false, error) : write_and_drop(window, flight, error);
}

bool window_refuse(struct window *window, struct flight *flight, const struct error *cause,
                   struct error *error) {
    return end(window, flight, &(struct result){.reading.outcome.error = *cause}, 1, error);
}

bool window_take_record(struct window *window, int64_t number, const struct stream_record *record,
                        struct error *error) {
    struct flight_job *job = window_find(window, number);
    if (!job || (job->broken_origin[0] && strcmp(record->origin, job->broken_origin) == 0)) {
        return true;
    }
    struct flight *flight = find_flight(window, number);
    if (!flight->results) {
        flight->results = memory_new(flight->job_count, sizeof *flight->results);
    }
    if (!job->origin[0]) {
        snprintf(job->origin, sizeof job->origin, "%s", record->origin);
    }
    struct result *result = &flight->results[job_number_place(number)];
    if (strcmp(record->origin, job->origin) != 0 ||
        !reply_add_record(&result->reply, &result->reading, record->root)) {
        return true;
    }
    /* The first part of an answer may have gone with its topic, so such a job gets one more run. */
    if (result->reading.rule.gap_count > 0 && !job->broken_origin[0]) {
        memcpy(job->broken_origin, job->origin, ORIGIN_SIZE);
        window_set_lost(window, number, true);
        return true;
    }
    window_set_lost(window, number, false);
    job->has_ended = true;
    window->running_count--;
    return --flight->running_count > 0 || end(window, flight, flight->results, flight->job_count, error);
}
