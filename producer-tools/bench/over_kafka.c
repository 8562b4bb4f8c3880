#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "producer-tools/bench/load.h"
#include "producer-tools/shared/bulk_client.h"
#include "producer-tools/shared/interrupts.h"

struct job_in_flight {
    struct stopwatch watch;
    struct reader_rule rule;
};

struct kafka_load {
    struct load *load;
    struct bulk_client client;
    struct job_in_flight *jobs; /* by number */
};

static void end_job(struct kafka_load *run, int64_t number) {
    run->jobs[number].rule.done = true;
    job_client_forget(bulk_client_job(&run->client, number));
}

static void on_record(void *context, int64_t number, const struct stream_record *record) {
    struct kafka_load *run = context;
    struct bench_stats *stats = &run->load->bench_stats;
    struct job_in_flight *job = &run->jobs[number];
    if (!reader_rule_accept(&job->rule, record->attempt, record->seq, record->done)) {
        return;
    }
    if (json_array_size(json_object_get(record->root, "token_ids")) > 0) {
        bench_stats_chunk(stats, &job->watch);
    }
    if (!record->done) {
        return;
    }
    end_job(run, number);
    if (record->finish_reason && strcmp(record->finish_reason, "cancelled") == 0) {
        bench_stats_fail(stats, "the job was cancelled");
    } else {
        bench_stats_end(stats, &job->watch, record->root);
    }
}

static void on_refused(void *context, int64_t number, const struct error *cause) {
    struct kafka_load *run = context;
    end_job(run, number);
    bench_stats_fail(&run->load->bench_stats, cause->message);
}

/* Sending it again would put the time that the loss took to notice among the latencies. */
static void on_lost(void *context, int64_t number) {
    struct kafka_load *run = context;
    end_job(run, number);
    bench_stats_fail(&run->load->bench_stats,
                     "Kafka has lost the job or its answer, or workers cannot write the reply topic");
}

static bool step(struct kafka_load *run, struct error *error) {
    struct load *load = run->load;
    while (load_may_send(load) && bulk_client_has_room(&run->client)) {
        size_t number = load->bench_stats.sent_count;
        run->jobs[number].watch = bench_stats_send(&load->bench_stats);
        bulk_client_publish(&run->client, (int64_t)number, &load->workload.requests[number].members);
    }
    return session_step(&run->client.session, error);
}

static bool abandon(struct kafka_load *run, struct error *error) {
    for (size_t number = 0; number < run->load->bench_stats.sent_count; number++) {
        if (!run->jobs[number].rule.done) {
            bulk_client_cancel(&run->client, (int64_t)number);
        }
    }
    return bulk_client_finish(&run->client, SILENCE_MS, error) &&
           error_set(error, ERROR_SETUP, "interrupted; the jobs in flight are cancelled");
}

/* The first fetch takes a moment, which is no part of any job's time. */
static bool start_reading(struct bulk_client *client, struct error *error) {
    int64_t deadline_ms = clock_monotonic_ms() + REQUEST_MS;
    job_client_start(&client->jobs);
    while (!consumer_has_ended(client->jobs.replies.consumer) && clock_monotonic_ms() < deadline_ms) {
        if (!session_step(&client->session, error)) {
            return false;
        }
    }
    return true;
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
            bulk_client_note_silence(&run->client);
            heard = true;
        }
    }
    return true;
}

bool load_run_kafka(struct load *load, const struct kafka_settings *settings, struct error *error) {
    static const struct bulk_handler handler = {
        .on_record = on_record, .on_refused = on_refused, .on_lost = on_lost};
    char name[RUN_NAME_SIZE];
    bulk_client_random_name(name, "bench");
    struct kafka_load run = {.load = load, .jobs = memory_new(load->workload.count, sizeof *run.jobs)};
    const struct bulk_settings wanted = {.kafka = settings,
                                         .name = name,
                                         .linger_ms = "0",
                                         .reply_partition = -1,
                                         .handler = &handler,
                                         .context = &run};
    bool ran = bulk_client_open(&run.client, &wanted, error) && start_reading(&run.client, error) &&
               drive(&run, error);
    bulk_client_close(&run.client);
    free(run.jobs);
    return ran;
}
