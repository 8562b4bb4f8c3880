/* The service with no transport in front of it. Takes the worker's options. For each line
 * "COUNT CONCURRENCY" on standard input it runs the COUNT jobs on the next lines, and prints one JSON object.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "app/checkpoint.h"
#include "base/clock.h"
#include "base/memory.h"

struct run {
    struct event_base *loop;
    struct service *service;
    struct request *requests;
    long count;
    long sent_count;
    long ended_count;
    long output_tokens;
};

struct request {
    struct run *run;
    char *body;
    int64_t sent_us;
    int64_t first_token_us; /* after it was sent; 0 before the token */
};

static void submit_next(struct run *run);

static void fail(void *context, const struct error *error) {
    (void)context;
    fprintf(stderr, "%s\n", error->message);
    _Exit(EXIT_FAILURE);
}

static void on_accepted(void *context, const struct job_info *terms) {
    (void)context;
    (void)terms;
}

static void on_cache_events(void *context, const struct cache_event *events, size_t count) {
    (void)context;
    (void)events;
    (void)count;
}

static void on_output(void *context, const struct output *output) {
    struct request *request = context;
    struct run *run = request->run;
    run->output_tokens++;
    if (!request->first_token_us) {
        request->first_token_us = clock_monotonic_us() - request->sent_us;
    }
    if (!output->last) {
        return;
    }
    if (++run->ended_count == run->count) {
        event_base_loopbreak(run->loop);
    } else if (run->sent_count < run->count) {
        submit_next(run);
    }
}

static void submit_next(struct run *run) {
    static const struct job_callbacks listener = {on_accepted, on_output, fail};
    struct request *request = &run->requests[run->sent_count++];
    struct submission submission = {job_body_borrow(request->body, strlen(request->body)), clock_unix_ms()};
    request->sent_us = clock_monotonic_us();
    service_submit(run->service, &submission, &listener, request);
    job_body_free(submission.body);
}

static int by_first_token(const void *left, const void *right) {
    int64_t difference =
        ((const struct request *)left)->first_token_us - ((const struct request *)right)->first_token_us;
    return (difference > 0) - (difference < 0);
}

/* NULL at the end. */
static char *read_line(void) {
    char *line = NULL;
    if (getline(&line, &(size_t){0}, stdin) < 0) {
        free(line);
        return NULL;
    }
    return line;
}

static void measure(struct run *run, long concurrency) {
    run->requests = memory_new((size_t)run->count, sizeof *run->requests);
    for (long i = 0; i < run->count; i++) {
        run->requests[i] = (struct request){run, read_line()};
        if (!run->requests[i].body) {
            fail(NULL, &(struct error){.message = "the jobs ended early"});
        }
    }
    int64_t started_us = clock_monotonic_us();
    while (run->sent_count < MIN(concurrency, run->count)) {
        submit_next(run);
    }
    event_base_dispatch(run->loop);
    double seconds = (double)(clock_monotonic_us() - started_us) / 1e6;
    qsort(run->requests, (size_t)run->count, sizeof *run->requests, by_first_token);
    int64_t median_us = run->requests[(run->count - 1) / 2].first_token_us;
    printf("{\"seconds\": %f, \"output_tokens\": %ld, \"first_token_ms\": {\"p50\": %f}}\n", seconds,
           run->output_tokens, (double)median_us / 1000);
    fflush(stdout);
    for (long i = 0; i < run->count; i++) {
        free(run->requests[i].body);
    }
    free(run->requests);
}

int main(int count, char **words) {
    (void)count;
    struct settings settings;
    struct checkpoint checkpoint = {0};
    struct error error = {0};
    if (settings_read(&settings, words + 1, &error) != OPTIONS_RUN ||
        !checkpoint_load(&checkpoint, &settings, &error)) {
        fail(NULL, &error);
    }
    if (!runner_use_idle_time(checkpoint.runner, -1, &error)) {
        fail(NULL, &error);
    }
    struct event_base *loop = event_base_new();
    struct service_settings wanted = checkpoint_service_settings(&checkpoint, &settings);
    wanted.on_cache_events = on_cache_events;
    wanted.on_failure = fail;
    struct service *service = service_new(loop, &wanted, &error);
    if (!service) {
        fail(NULL, &error);
    }
    for (char *line; (line = read_line()); free(line)) {
        char *rest;
        struct run run = {loop, service, .count = strtol(line, &rest, 10)};
        measure(&run, strtol(rest, NULL, 10));
    }
    service_free(service);
    event_base_free(loop);
    checkpoint_free(&checkpoint);
    settings_free(&settings);
    return EXIT_SUCCESS;
}
