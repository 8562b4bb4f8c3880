#include "tests/simulator/fleet.h"

#include "base/memory.h"
#include "tests/simulator/checker.h"
#include "tests/simulator/fakes/fake_service.h"
#include "tests/simulator/toy_model.h"
#include "tests/simulator/world/scenario.h"
#include "transport/kafka/kafka_transport.h"

enum {
    MAX_RUNNING = 4,
    DRAIN_MS = 20000
};

struct worker {
    struct process process; /* first, so that a process is its worker */
    struct worker *next;
    int variant;
    struct model_info info;
    struct service *service;
    struct kafka_transport *transport;
    bool stopping;
    bool stops_in_calm;
    bool gave_up_stopping;
    bool died_of_job;
    int64_t error_us;   /* of its last */
    int64_t counted_us; /* of its last that came with a higher count of lost jobs */
    int64_t jobs_lost;
    bool awaits_count;
};

static struct fleet {
    struct worker *workers;
    int started;
    int wanted;
    bool held;
    bool shutting_down;
    struct timer timer;
} fleet;

static struct worker *running_worker(void) {
    return (struct worker *)process_running();
}

static void on_registered(void *context) {
    struct worker *worker = context;
    kafka_transport_join(worker->transport);
}

static void on_joined(void *context) {
    (void)context;
    report_trace("is ready");
}

static void free_worker(void *argument) {
    struct worker *worker = argument;
    kafka_transport_free(worker->transport);
    service_free(worker->service);
    report_count(SEEN_ORDERLY_STOP, "exits");
    process_exit();
}

static void on_stopped(void *context, bool orderly) {
    struct worker *worker = context;
    if (orderly) {
        timeline_after(0, &worker->process, free_worker, worker);
        return;
    }
    if (worker->stops_in_calm) {
        report_violation("%s could not stop in order, with nothing in its way", worker->process.name);
    }
    report_trace("gives up stopping in order");
    worker->gave_up_stopping = true;
    process_exit();
}

static void on_failure(void *context, const struct error *error) {
    (void)context;
    report_trace("exits: %s", error->message);
    if (!scenario_has_deleted() || fleet.shutting_down) {
        report_violation("%s exited: %s", process_running()->name, error->message);
    }
    process_exit();
}

static void start_transport(void *argument) {
    static const struct kafka_settings kafka = {.brokers = "simulated", .namespace = NAMESPACE};
    struct worker *worker = argument;
    report_trace("starts as variant %d, with its clock %+.3f s off", worker->variant,
                 (double)worker->process.skew_us / SECOND);
    worker->service = fake_service_new(worker->variant);
    struct kafka_transport_settings settings = {
        .kafka = &kafka,
        .worker = worker->process.name,
        .model = MODEL_NAME,
        .partitions = scenario.work_partitions,
        .drain_ms = DRAIN_MS,
        .context = worker,
        .on_registered = on_registered,
        .on_joined = on_joined,
        .on_stopped = on_stopped,
        .on_failure = on_failure,
    };
    struct work_settings work = {
        .stream_interval_ms = scenario.stream_interval_ms,
        .service = worker->service,
        .info = &worker->info,
    };
    struct error error;
    worker->transport = kafka_transport_new(NULL, &settings, &error);
    if (!worker->transport || !kafka_transport_start(worker->transport, &work, NULL, &error)) {
        report_violation("a worker did not start: %s", error.message);
    }
}

static void start_worker(void) {
    static const struct adapter_list no_adapters;
    struct worker *worker = memory_new(1, sizeof *worker);
    snprintf(worker->process.name, sizeof worker->process.name, "w%d", fleet.started++);
    if (scenario_strikes(FAULT_SKEWED_CLOCK, 2)) {
        int64_t most_us = random_one_in(2) ? 600 * SECOND : 3 * SECOND;
        worker->process.skew_us = random_between(-most_us, most_us);
    }
    bool is_replacement = scenario.rolls_to_other_weights && fleet.started > scenario.workers;
    worker->variant = is_replacement || scenario_strikes(FAULT_OTHER_WEIGHTS, 2) ? OTHER_WEIGHTS : 0;
    worker->variant |= scenario_strikes(FAULT_OTHER_ARITHMETIC, 2) ? OTHER_ARITHMETIC : 0;
    worker->variant |= scenario_strikes(FAULT_OTHER_PROFILE, 2) ? OTHER_PROFILE : 0;
    worker->info = (struct model_info){
        .limits = {.spans = scenario.slots},
        .adapters = &no_adapters,
        .checkpoint = {{1, worker->variant & OTHER_WEIGHTS}},
        .arithmetic = {{2, worker->variant & OTHER_ARITHMETIC}},
        .fingerprint = {{3, worker->variant & OTHER_WEIGHTS}},
    };
    worker->next = fleet.workers;
    fleet.workers = worker;
    timeline_after(0, &worker->process, start_transport, worker);
}

static void supervise(void *context) {
    (void)context;
    int running = 0;
    for (const struct worker *worker = fleet.workers; worker; worker = worker->next) {
        running += !worker->process.dead && !worker->stopping;
    }
    if (running < fleet.wanted && !fleet.held) {
        start_worker();
    }
    timer_set(&fleet.timer, random_between(0, running == 0 ? SECOND : 600 * MS));
}

void fleet_reset(void) {
    fleet = (struct fleet){.wanted = scenario.workers, .timer = {.run = supervise}};
    timer_set(&fleet.timer, random_one_in(8) ? random_between(0, SECOND) : 0);
}

struct process *fleet_pick(void) {
    struct process *picked = NULL;
    int alive = 0;
    for (struct worker *worker = fleet.workers; worker; worker = worker->next) {
        if (!worker->process.dead && random_one_in(++alive)) {
            picked = &worker->process;
        }
    }
    return picked;
}

struct process *fleet_oldest(void) {
    struct process *oldest = NULL;
    for (struct worker *worker = fleet.workers; worker; worker = worker->next) {
        oldest = worker->stopping ? oldest : &worker->process;
    }
    return oldest;
}

void fleet_each(void (*visit)(struct process *process)) {
    for (struct worker *worker = fleet.workers; worker; worker = worker->next) {
        if (!worker->process.dead) {
            visit(&worker->process);
        }
    }
}

void fleet_resize(int change) {
    fleet.wanted = MIN(MAX(fleet.wanted + change, 1), MAX_RUNNING);
}

void fleet_hold(bool held) {
    fleet.held = held;
}

static void stop_transport(void *argument) {
    struct worker *worker = argument;
    report_trace("is told to stop");
    if (!worker->transport) {
        process_exit();
    }
    for (int64_t i = kafka_transport_status(worker->transport).moves; i > 0; i--) {
        report_count(SEEN_MOVE, "it has made one");
    }
    kafka_transport_stop(worker->transport);
}

void fleet_terminate(struct process *process) {
    struct worker *worker = (struct worker *)process;
    if (!worker->stopping) {
        worker->stopping = true;
        worker->stops_in_calm = fleet.shutting_down;
        timeline_after(0, process, stop_transport, worker);
    }
}

void fleet_shut_down(void) {
    fleet.held = true;
    fleet.shutting_down = true;
    fleet_each(fleet_terminate);
}

bool fleet_is_down(void) {
    return !fleet_pick();
}

int64_t fleet_last_alarm_us(bool counted) {
    int64_t last_us = 0;
    for (const struct worker *worker = fleet.workers; worker; worker = worker->next) {
        last_us = MAX(last_us, counted && !worker->awaits_count ? worker->counted_us : worker->error_us);
    }
    return last_us;
}

int fleet_accidents(void) {
    int accidents = 0;
    for (const struct worker *worker = fleet.workers; worker; worker = worker->next) {
        accidents += MAX(worker->process.expulsions - worker->died_of_job, 0) + worker->gave_up_stopping;
    }
    return accidents;
}

static void read_count(void *argument) {
    struct worker *worker = argument;
    int64_t jobs_lost = kafka_transport_status(worker->transport).jobs_lost;
    if (jobs_lost > worker->jobs_lost) {
        worker->counted_us = worker->error_us;
    }
    worker->jobs_lost = jobs_lost;
    worker->awaits_count = false;
}

void fleet_note_error(const char *line) {
    struct worker *worker = running_worker();
    checker_note_error(line);
    if (!worker->awaits_count) {
        timeline_after(0, &worker->process, read_count, worker);
    }
    worker->awaits_count = true;
    worker->error_us = now_us();
}

void fleet_die_of(const struct client_job *job) {
    report_count(job->kind == JOB_EVICTED ? SEEN_EVICTION : SEEN_POISON_DEATH, "dies of %s", job->id);
    running_worker()->died_of_job = true;
    process_exit();
}

void fleet_evict(const struct client_job *job) {
    if (scenario.evicts_by_crash) {
        fleet_die_of(job);
    }
    report_count(SEEN_EVICTION, "for %s", job->id);
    fleet_terminate(process_running());
}
