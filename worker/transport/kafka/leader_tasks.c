#include "transport/kafka/leader_tasks.h"

#include <string.h>

#include "base/background.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "kafka/backlog.h"
#include "kafka/producer.h"

enum {
    ROUND_MS = 500,
    /* Served models are measured too, so that there is a figure when their last worker goes. Retired ones are
     * measured for ever, since a frozen intake may forward a job to them at any time. */
    SLOW_ROUND_MS = 3000
};

struct tracked_model {
    LIST_ENTRY(tracked_model) in_models;
    struct leader_tasks *tasks;
    const struct registry_name *model;
    struct backlog backlog;
    int64_t measured_ms; /* 0 if not since this worker became the leader */
    bool failing;

    struct work *drain; /* or NULL */
    bool drain_leaves;

    /* These belong to the background thread while it measures. */
    struct backlog next_backlog;
    bool dated;
    bool succeeded;
    struct error error;
};

struct leader_tasks {
    const struct kafka_link *link;
    const struct registry_client *registry_client;
    const struct intake *intake;
    struct work_settings drain_settings;
    struct background *background;
    struct group_readers readers; /* used only on that thread */
    struct watch *timer;
    LIST_HEAD(, tracked_model) models;
    struct map models_by_name;
    int measuring; /* how many models are being measured */
    bool leaving;

    struct measured_queues queues;
    size_t queue_capacity;
    bool has_queues;
};

static bool leads(const struct leader_tasks *tasks) {
    return !tasks->leaving && intake_status(tasks->intake).leads;
}

static bool is_served(const struct tracked_model *tracked) {
    return registry_client_is_served(tracked->tasks->registry_client, tracked->model);
}

static void start_drain(struct tracked_model *tracked) {
    struct leader_tasks *tasks = tracked->tasks;
    log_info("answering the jobs of the retired model %s, which has no worker", tracked->model->text);
    struct work_settings settings = tasks->drain_settings;
    settings.model = tracked->model->text;
    struct error error;
    tracked->drain = work_new(tasks->link, &settings, &error);
    tracked->drain_leaves = false;
    if (!tracked->drain) {
        kafka_link_fail(tasks->link, &error);
    }
}

static void update_drain(struct tracked_model *tracked) {
    bool wanted = tracked->model->model_retired && backlog_total(&tracked->backlog) > 0 &&
                  !is_served(tracked) && leads(tracked->tasks);
    if (!tracked->drain) {
        if (wanted) {
            start_drain(tracked);
        }
    } else if (!wanted && !tracked->drain_leaves) {
        tracked->drain_leaves = true;
        group_leave(work_group(tracked->drain), 0);
    } else if (tracked->drain_leaves && group_has_left(work_group(tracked->drain))) {
        work_free(tracked->drain);
        tracked->drain = NULL;
    }
}

void leader_tasks_note_change(struct leader_tasks *tasks) {
    struct tracked_model *tracked;
    LIST_FOREACH (tracked, &tasks->models, in_models) {
        update_drain(tracked);
    }
}

static void gather_queues(struct leader_tasks *tasks) {
    struct measured_queues *queues = &tasks->queues;
    queues->count = 0;
    const struct tracked_model *tracked;
    LIST_FOREACH (tracked, &tasks->models, in_models) {
        if (tracked->model->model_retired || tracked->measured_ms == 0) {
            continue;
        }
        queues->items =
            memory_grow(queues->items, &tasks->queue_capacity, queues->count + 1, sizeof *queues->items);
        queues->items[queues->count++] = (struct measured_queue){
            .model = tracked->model->text,
            .jobs = backlog_total(&tracked->backlog),
            .batch_jobs = tracked->backlog.unfinished[PRIORITY_BATCH],
            .oldest_ms = tracked->backlog.oldest_ms,
        };
    }
    tasks->has_queues = true;
}

static void measure(void *argument) {
    struct tracked_model *tracked = argument;
    const struct kafka_link *link = tracked->tasks->link;
    tracked->succeeded =
        backlog_of_model(&tracked->next_backlog, producer_client(link->producer), &tracked->tasks->readers,
                         tracked->model->text, tracked->dated, &tracked->error);
}

static void store_measurement(void *argument, bool abandoned) {
    struct tracked_model *tracked = argument;
    if (abandoned) {
        return;
    }
    if (tracked->succeeded) {
        tracked->backlog = tracked->next_backlog;
        tracked->measured_ms = clock_monotonic_ms();
    } else if (!tracked->failing) {
        log_warning("%s", tracked->error.message);
    }
    tracked->failing = !tracked->succeeded;
    update_drain(tracked);
    if (--tracked->tasks->measuring == 0) {
        gather_queues(tracked->tasks);
    }
}

static void track_new_models(struct leader_tasks *tasks) {
    const struct registry *registry = registry_client_registry(tasks->registry_client);
    for (size_t i = 0; i < registry->count; i++) {
        const struct registry_name *name = registry->names[i];
        if (name->is_model && !map_get(&tasks->models_by_name, name->text, strlen(name->text))) {
            struct tracked_model *tracked = memory_new(1, sizeof *tracked);
            tracked->tasks = tasks;
            tracked->model = name;
            map_put(&tasks->models_by_name, name->text, strlen(name->text), tracked);
            LIST_INSERT_HEAD(&tasks->models, tracked, in_models);
        }
    }
}

static void measure_if_due(struct tracked_model *tracked) {
    bool is_awaited = tracked->model->model_retired ? tracked->drain != NULL : !is_served(tracked);
    if (is_awaited || tracked->measured_ms == 0 ||
        clock_monotonic_ms() - tracked->measured_ms >= SLOW_ROUND_MS) {
        /* Finding the oldest job's age is slower, so it waits until a count has found jobs. */
        tracked->dated = is_awaited && !tracked->model->model_retired && backlog_total(&tracked->backlog) > 0;
        tracked->tasks->measuring++;
        background_submit(tracked->tasks->background, measure, store_measurement, tracked);
    }
}

static void run_round(void *argument) {
    struct leader_tasks *tasks = argument;
    leader_tasks_note_change(tasks);
    if (tasks->measuring > 0) {
        return;
    }
    track_new_models(tasks);
    /* With only one model this is pointless: when its workers are down, there is no leader either. */
    bool measures = leads(tasks) && tasks->models_by_name.count > 1;
    tasks->has_queues &= measures;
    struct tracked_model *tracked;
    LIST_FOREACH (tracked, &tasks->models, in_models) {
        if (measures) {
            measure_if_due(tracked);
        } else {
            tracked->measured_ms = 0;
        }
    }
}

struct leader_tasks *leader_tasks_new(const struct kafka_link *link,
                                      const struct registry_client *registry_client,
                                      const struct intake *intake, const struct work_settings *work) {
    struct leader_tasks *tasks = memory_new(1, sizeof *tasks);
    tasks->link = link;
    tasks->readers.settings = link->settings;
    tasks->registry_client = registry_client;
    tasks->intake = intake;
    tasks->drain_settings.cancels = work->cancels;
    tasks->drain_settings.stream_interval_ms = work->stream_interval_ms;
    tasks->background = background_new(link->loop, "kafka-backlog");
    tasks->timer = watch_interval(link->loop, ROUND_MS, run_round, tasks);
    return tasks;
}

const struct measured_queues *leader_tasks_queues(const struct leader_tasks *tasks) {
    return tasks->has_queues && leads(tasks) ? &tasks->queues : NULL;
}

void leader_tasks_leave(struct leader_tasks *tasks) {
    tasks->leaving = true;
    leader_tasks_note_change(tasks);
}

bool leader_tasks_has_left(const struct leader_tasks *tasks) {
    const struct tracked_model *tracked;
    LIST_FOREACH (tracked, &tasks->models, in_models) {
        if (tracked->drain && !group_has_left(work_group(tracked->drain))) {
            return false;
        }
    }
    return true;
}

static void free_tracked_model(void *argument) {
    struct tracked_model *tracked = argument;
    if (tracked->drain) {
        work_free(tracked->drain);
    }
    free(tracked);
}

void leader_tasks_free(struct leader_tasks *tasks) {
    background_free(tasks->background);
    group_readers_free(&tasks->readers);
    watch_free(tasks->timer);
    map_free(&tasks->models_by_name, free_tracked_model);
    free(tasks->queues.items);
    free(tasks);
}
