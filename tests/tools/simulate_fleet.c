/* The real routing code and a real Redis, with workers that only keep a real block pool.
 *
 *     simulate_fleet REDIS_URL WORKERS kv|round-robin
 *
 * Jobs draw from prefixes that fit the caches only together, and each worker routes in turn. A job computes
 * its prompt at once, and ends when enough newer ones have come. Prints one JSON object. */
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "cache/block_table.h"
#include "fleet/routing/routing.h"
#include "protocol/json_text.h"

enum {
    BLOCK_SIZE = 64,
    PREFIX_TOKENS = 1024,
    PROMPT_TOKENS = PREFIX_TOKENS + BLOCK_SIZE,
    PREFIXES_PER_WORKER = 2,
    CACHED_PROMPTS = 4,
    JOBS_IN_FLIGHT_PER_WORKER = 2,
    JOBS_PER_WORKER = 6,
    FEWEST_JOBS = 3000,
    DEADLINE_MS = 25,
    SETTLE_MS = 2000,
};

struct worker {
    char *id;
    int32_t partition;
    struct routing *routing;
    struct block_pool *pool;
    int64_t running;
    int64_t activity;
};

struct simulation {
    struct event_base *loop;
    struct watch *stop;
    struct worker *workers;
    int count;
    int *chosen;         /* for each job */
    int64_t *elapsed_us; /* likewise */
    bool *seen;          /* for each prefix */
    int64_t reusable_tokens;
    int64_t cached_tokens;
};

static int64_t read_load(void *context, struct load_report *report) {
    const struct worker *worker = context;
    report->priorities[PRIORITY_INTERACTIVE].load = worker->running * JOB_LOAD;
    load_report_add_partition(report, PRIORITY_INTERACTIVE, worker->partition);
    return worker->activity;
}

static void on_cache_event(void *context, const struct cache_event *event) {
    const struct worker *worker = context;
    routing_note_cache(worker->routing, event, 1);
}

static void stop_loop(void *loop) {
    event_base_loopbreak(loop);
}

static void start_worker(struct simulation *simulation, int index, struct routing_settings settings) {
    struct worker *worker = &simulation->workers[index];
    worker->id = memory_format("w%d", index);
    worker->partition = index;
    worker->pool = block_pool_new(CACHED_PROMPTS * PROMPT_TOKENS / BLOCK_SIZE, BLOCK_SIZE,
                                  &(struct cache_groups){.count = 1}, on_cache_event, worker);
    settings.worker = worker->id;
    settings.context = worker;
    struct error error;
    worker->routing = routing_new(simulation->loop, &settings, &error);
    if (!worker->routing) {
        fprintf(stderr, "%s\n", error.message);
        exit(EXIT_FAILURE);
    }
    routing_refresh(worker->routing);
}

/* Returns how many tokens were cached. */
static int compute(struct worker *worker, const int32_t *prompt, const struct job_body *body) {
    struct block_table table = {0};
    int cached = block_table_reuse_cached(&table, worker->pool, prompt, PROMPT_TOKENS);
    block_table_allocate(&table, worker->pool, PROMPT_TOKENS, 0);
    block_table_cache_full_blocks(&table, worker->pool, prompt, PROMPT_TOKENS, false);
    routing_note_prompt(worker->routing, body, NULL, table.hashes, table.hash_count);
    block_table_release(&table, worker->pool);
    block_table_free(&table);
    worker->running++;
    worker->activity++;
    return cached;
}

static void run_job(struct simulation *simulation, int job, int prefix) {
    int32_t prompt[PROMPT_TOKENS];
    for (int i = 0; i < PROMPT_TOKENS; i++) {
        prompt[i] = i < PREFIX_TOKENS ? prefix : job;
    }
    struct buffer text = {0};
    buffer_append_text(&text, "{\"prompt\":");
    json_text_append_tokens(&text, prompt, PROMPT_TOKENS);
    buffer_append_text(&text, "}");
    struct job_body *body = job_body_new(text.data, text.length);

    struct placement placement = {
        .model = "m", .partition_count = simulation->count, .on_answer = simulation->stop};
    int64_t start_us = clock_monotonic_us();
    routing_ask(simulation->workers[job % simulation->count].routing, &placement, body);
    while (placement.pending) {
        event_base_dispatch(simulation->loop);
    }
    simulation->elapsed_us[job] = clock_monotonic_us() - start_us;
    simulation->chosen[job] = placement.partition;
    simulation->cached_tokens += compute(&simulation->workers[placement.partition], prompt, body);
    simulation->reusable_tokens += simulation->seen[prefix] ? PREFIX_TOKENS : 0;
    simulation->seen[prefix] = true;
    job_body_free(body);
}

static int compare_times(const void *left, const void *right) {
    return (*(const int64_t *)left > *(const int64_t *)right) -
           (*(const int64_t *)left < *(const int64_t *)right);
}

static void run_jobs(struct simulation *simulation, int jobs) {
    int prefixes = PREFIXES_PER_WORKER * simulation->count;
    simulation->chosen = memory_new(jobs, sizeof *simulation->chosen);
    simulation->elapsed_us = memory_new(jobs, sizeof *simulation->elapsed_us);
    simulation->seen = memory_new(prefixes, sizeof *simulation->seen);
    unsigned seed = 1;
    for (int job = 0; job < jobs; job++) {
        int ending = job - JOBS_IN_FLIGHT_PER_WORKER * simulation->count;
        if (ending >= 0) {
            struct worker *worker = &simulation->workers[simulation->chosen[ending]];
            worker->running--;
            routing_refresh(worker->routing); /* simulated time is too fast for the timer */
        }
        run_job(simulation, job, rand_r(&seed) % prefixes);
    }
    qsort(simulation->elapsed_us, jobs, sizeof *simulation->elapsed_us, compare_times);
}

int main(int argc, char **argv) {
    if (argc != 4) {
        fputs("usage: simulate_fleet REDIS_URL WORKERS kv|round-robin\n", stderr);
        return EXIT_FAILURE;
    }
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);

    struct simulation simulation = {.loop = event_base_new(), .count = (int)strtol(argv[2], NULL, 10)};
    simulation.stop = watch_timer(simulation.loop, stop_loop, simulation.loop);
    simulation.workers = memory_new(simulation.count, sizeof *simulation.workers);
    struct routing_settings settings = {
        .mode = strcmp(argv[3], "kv") == 0 ? ROUTING_KV : ROUTING_ROUND_ROBIN,
        .redis = argv[1],
        .namespace = memory_format("simulation-%d", (int)getpid()),
        .model = "m",
        .deadline_ms = DEADLINE_MS,
        .read_load = read_load,
    };
    for (int i = 0; i < simulation.count; i++) {
        start_worker(&simulation, i, settings);
    }
    watch_schedule(simulation.stop, SETTLE_MS);
    event_base_dispatch(simulation.loop);

    int jobs = MAX(JOBS_PER_WORKER * simulation.count, FEWEST_JOBS);
    run_jobs(&simulation, jobs);
    int64_t median_us = simulation.elapsed_us[jobs / 2];
    int64_t p99_us = simulation.elapsed_us[jobs * 99 / 100];
    printf("{\"jobs\": %d, \"median_ms\": %.3f, \"p99_ms\": %.3f, \"hit_rate\": %.3f}\n", jobs,
           median_us / 1000.0, p99_us / 1000.0,
           (double)simulation.cached_tokens / simulation.reusable_tokens);
    fflush(stdout);
    _Exit(EXIT_SUCCESS); /* a thousand workers need not leave one by one */
}
