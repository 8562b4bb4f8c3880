#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "producer-tools/bench/load.h"
#include "producer-tools/shared/bootstrap.h"
#include "producer-tools/shared/interrupts.h"
#include "producer-tools/shared/job_client.h"

struct job_in_flight {
    struct stopwatch watch;
    char origin[ORIGIN_SIZE]; /* of the stream that counts, should it have been written twice */
    struct reader_rule rule;
};

struct kafka_load {
    struct load *load;
    struct job_client *job_client;
    struct job_in_flight *jobs; /* by number */
};

static void take_record(struct kafka_load *run, int64_t number, const struct stream_record *record) {
    struct bench_stats *bench_stats = &run->load->bench_stats;
    if (number < 0 || (size_t)number >= bench_stats->sent_count) {
        return;
    }
    struct job_in_flight *job = &run->jobs[number];
    if (!job->origin[0]) {
        snprintf(job->origin, sizeof job->origin, "%s", record->origin);
    }
    if (strcmp(job->origin, record->origin) != 0 ||
        !reader_rule_accept(&job->rule, record->attempt, record->seq, record->done)) {
        return;
    }
    if (json_array_size(json_object_get(record->root, "token_ids")) > 0) {
        bench_stats_chunk(bench_stats, &job->watch);
    }
    if (record->done) {
        job_client_forget(run->job_client, number);
    }
    if (record->done && record->finish_reason && strcmp(record->finish_reason, "cancelled") == 0) {
        bench_stats_fail(bench_stats, "the job was cancelled");
    } else if (record->done) {
        bench_stats_end(bench_stats, &job->watch, record->root);
    }
}

static bool step(struct kafka_load *run, struct error *error) {
    struct load *load = run->load;
    while (load_may_send(load) && job_client_has_room(run->job_client)) {
        size_t number = load->bench_stats.sent_count;
        run->jobs[number].watch = bench_stats_send(&load->bench_stats);
        job_client_publish(run->job_client, (int64_t)number, &load->workload.requests[number].members);
    }
    int64_t number;
    struct stream_record record;
    enum reader_result result = job_client_next(run->job_client, &number, &record, error);
    if (result == READER_RECORD) {
        take_record(run, number, &record);
        stream_record_free(&record);
    }
    /* Sending it again would put the time that the loss took to notice among the latencies. */
    while (job_client_take_lost(run->job_client, &number)) {
        run->jobs[number].rule.done = true;
        job_client_forget(run->job_client, number);
        bench_stats_fail(&load->bench_stats,
                         "Kafka has lost the job or its answer, or workers cannot write the reply topic");
    }
    return result != READER_FAILED;
}

static bool abandon(struct kafka_load *run, struct error *error) {
    for (size_t number = 0; number < run->load->bench_stats.sent_count; number++) {
        if (!run->jobs[number].rule.done) {
            job_client_cancel(run->job_client, (int64_t)number);
        }
    }
    return job_client_flush(run->job_client, SILENCE_MS, error) &&
           error_set(error, ERROR_SETUP, "interrupted; the jobs in flight are cancelled");
}

/* The reader's first fetch takes a moment, which is no part of any job's time. */
static bool await_reader(struct job_client *job_client, struct error *error) {
    int64_t deadline_ms = clock_monotonic_ms() + REQUEST_MS;
    enum reader_result result = READER_NOTHING;
    while (result == READER_NOTHING && clock_monotonic_ms() < deadline_ms) {
        result = job_client_next(job_client, &(int64_t){0}, &(struct stream_record){0}, error);
    }
    return result != READER_FAILED;
}

static bool drive(struct kafka_load *run, struct error *error) {
    const struct bench_stats *bench_stats = &run->load->bench_stats;
    sigset_t interrupts = interrupts_hold();
    bool heard = false;
    while (!load_is_done(run->load)) {
        if (interrupts_take(&interrupts)) {
            return abandon(run, error);
        }
        if (!step(run, error)) {
            return false;
        }
        heard =
            heard || bench_stats->ended_count > 0 || bench_stats->latencies[LATENCY_FIRST_TOKEN].count > 0;
        if (!heard && clock_monotonic_us() - bench_stats->started_us > REQUEST_MS * 1000L) {
            job_client_note_silence(run->job_client);
            heard = true;
        }
    }
    return true;
}

bool load_run_kafka(struct load *load, const struct kafka_settings *settings, struct error *error) {
    char name[JOB_CLIENT_NAME_SIZE];
    job_client_random_name(name, "bench");
    struct kafka_load run = {load, job_client_new(settings, name, "0", -1, error),
                             memory_new(load->workload.count, sizeof *run.jobs)};
    bool ran = run.job_client && await_reader(run.job_client, error) && drive(&run, error);
    job_client_free(run.job_client);
    free(run.jobs);
    return ran;
}
