#include "producer-tools/batch/window.h"

#include "base/memory.h"

void window_start(struct window *window) {
    TAILQ_INIT(&window->pending_lines);
    bool has_answers = window->output->row_count > window->output->failed_count;
    window->probes_left = has_answers ? 0 : PROBE_LINES;
}

static void clear_result(struct result *result) {
    reply_free(&result->reply);
    stream_decoder_free(&result->stream_decoder);
}

static void drop_results(struct pending_line *pending_line) {
    for (size_t i = 0; pending_line->results && i < pending_line->job_count; i++) {
        clear_result(&pending_line->results[i]);
    }
    free(pending_line->results);
    pending_line->results = NULL;
}

static void drop(struct window *window, struct pending_line *pending_line) {
    TAILQ_REMOVE(&window->pending_lines, pending_line, link);
    window->count--;
    window->line_info_bytes -= line_info_bytes(&pending_line->line_info);
    drop_results(pending_line);
    line_info_free(&pending_line->line_info);
    buffer_free(&pending_line->row);
    free(pending_line);
}

void window_free(struct window *window) {
    for (struct pending_line *next, *pending_line = TAILQ_FIRST(&window->pending_lines); pending_line;
         pending_line = next) {
        next = TAILQ_NEXT(pending_line, link);
        drop(window, pending_line);
    }
    map_free(&window->unanswered, NULL);
}

struct pending_line *window_add(struct window *window, struct line_info line_info, size_t job_count,
                                int64_t since_ms) {
    struct pending_line *pending_line =
        memory_new(1, sizeof *pending_line + job_count * sizeof *pending_line->jobs);
    pending_line->job_count = pending_line->running_count = job_count;
    window->running_count += (int64_t)job_count;
    pending_line->line_info = line_info;
    pending_line->since_ms = since_ms;
    pending_line->is_probe = window->probes_left > 0;
    window->probes_left -= pending_line->is_probe;
    TAILQ_INSERT_TAIL(&window->pending_lines, pending_line, link);
    window->count++;
    window->line_info_bytes += line_info_bytes(&line_info);
    map_put(&window->unanswered, &line_info.line, sizeof line_info.line, pending_line);
    return pending_line;
}

static struct pending_line *find_pending_line(const struct window *window, int64_t number) {
    int64_t line = job_number_line(number);
    return map_get(&window->unanswered, &line, sizeof line);
}

struct pending_job *window_find(const struct window *window, int64_t number) {
    struct pending_line *pending_line = find_pending_line(window, number);
    size_t place = job_number_place(number);
    return pending_line && place < pending_line->job_count && !pending_line->jobs[place].has_ended
               ? &pending_line->jobs[place]
               : NULL;
}

void window_set_lost(struct window *window, int64_t number, bool is_lost) {
    struct pending_line *pending_line = find_pending_line(window, number);
    size_t place = job_number_place(number);
    struct pending_job *job = &pending_line->jobs[place];
    window->lost_count += is_lost - job->is_lost;
    job->is_lost = is_lost;
    if (is_lost && pending_line->results) {
        clear_result(&pending_line->results[place]);
    }
}

static bool write_and_drop(struct window *window, struct pending_line *pending_line, struct error *error) {
    bool written = output_file_write(window->output, pending_line->line_info.line, &pending_line->row,
                                     pending_line->failed, error);
    drop(window, pending_line);
    return written;
}

static bool write_from_first(struct window *window, bool past_gaps, struct error *error) {
    for (struct pending_line *next, *pending_line = TAILQ_FIRST(&window->pending_lines); pending_line;
         pending_line = next) {
        next = TAILQ_NEXT(pending_line, link);
        bool ended = pending_line->row.length > 0;
        if (!ended && !past_gaps) {
            break;
        }
        if (ended && !write_and_drop(window, pending_line, error)) {
            return false;
        }
    }
    return true;
}

bool window_write_ended(struct window *window, struct error *error) {
    return write_from_first(window, true, error);
}

static bool end(struct window *window, struct pending_line *pending_line, const struct result *results,
                size_t count, struct error *error) {
    struct error cause;
    enum row_kind kind =
        row_write(&pending_line->row, &cause, &window->style, &pending_line->line_info, results, count);
    pending_line->failed = kind != ROW_ANSWER;
    drop_results(pending_line);
    map_remove(&window->unanswered, &pending_line->line_info.line, sizeof pending_line->line_info.line);
    if (pending_line->is_probe && kind == ROW_ERROR && window->failed_probes++ == 0) {
        window->first_failure = cause;
    }
    return window->ordered ? write_from_first(window, false, error)
                           : write_and_drop(window, pending_line, error);
}

bool window_refuse(struct window *window, struct pending_line *pending_line, const struct error *cause,
                   struct error *error) {
    return end(window, pending_line, &(struct result){.stream_decoder.outcome.error = *cause}, 1, error);
}

struct result *window_result(struct window *window, int64_t number) {
    struct pending_line *pending_line = find_pending_line(window, number);
    if (!pending_line->results) {
        pending_line->results = memory_new(pending_line->job_count, sizeof *pending_line->results);
    }
    return &pending_line->results[job_number_place(number)];
}

bool window_end_job(struct window *window, int64_t number, struct error *error) {
    struct pending_line *pending_line = find_pending_line(window, number);
    window_set_lost(window, number, false);
    pending_line->jobs[job_number_place(number)].has_ended = true;
    window->running_count--;
    return --pending_line->running_count > 0 ||
           end(window, pending_line, pending_line->results, pending_line->job_count, error);
}
