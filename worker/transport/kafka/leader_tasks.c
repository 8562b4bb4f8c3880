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
    struct leader_tasks *leader_tasks;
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

static bool leads(const struct leader_tasks *leader_tasks) {
    return !leader_tasks->leaving && intake_status(leader_tasks->intake).leads;
}

static bool is_served(const struct tracked_model *tracked_model) {
    return registry_client_is_served(tracked_model->leader_tasks->registry_client, tracked_model->model);
}

static void start_drain(struct tracked_model *tracked_model) {
    struct leader_tasks *leader_tasks = tracked_model->leader_tasks;
    log_info("answering the jobs of the retired model %s, which has no worker", tracked_model->model->text);
    struct work_settings settings = leader_tasks->drain_settings;
    settings.model = tracked_model->model->text;
    struct error error;
    tracked_model->drain = work_new(leader_tasks->link, &settings, &error);
    tracked_model->drain_leaves = false;
    if (!tracked_model->drain) {
        kafka_link_fail(leader_tasks->link, &error);
    }
}

static void update_drain(struct tracked_model *tracked_model) {
    bool wanted = tracked_model->model->model_retired && backlog_total(&tracked_model->backlog) > 0 &&
                  !is_served(tracked_model) && leads(tracked_model->leader_tasks);
    if (!tracked_model->drain) {
        if (wanted) {
            start_drain(tracked_model);
        }
    } else if (!wanted && !tracked_model->drain_leaves) {
        tracked_model->drain_leaves = true;
        group_leave(work_group(tracked_model->drain), 0);
    } else if (tracked_model->drain_leaves && group_has_left(work_group(tracked_model->drain))) {
        work_free(tracked_model->drain);
        tracked_model->drain = NULL;
    }
}

void leader_tasks_note_change(struct leader_tasks *leader_tasks) {
    struct tracked_model *tracked_model;
    LIST_FOREACH (tracked_model, &leader_tasks->models, in_models) {
        update_drain(tracked_model);
    }
}

static void gather_queues(struct leader_tasks *leader_tasks) {
    struct measured_queues *queues = &leader_tasks->queues;
    queues->count = 0;
    const struct tracked_model *tracked_model;
    LIST_FOREACH (tracked_model, &leader_tasks->models, in_models) {
        if (tracked_model->model->model_retired || tracked_model->measured_ms == 0) {
            continue;
        }
        queues->items = memory_grow(queues->items, &leader_tasks->queue_capacity, queues->count + 1,
                                    sizeof *queues->items);
        queues->items[queues->count++] = (struct measured_queue){
            .model = tracked_model->model->text,
            .jobs = backlog_total(&tracked_model->backlog),
            .batch_jobs = tracked_model->backlog.unfinished[PRIORITY_BATCH],
            .oldest_ms = tracked_model->backlog.oldest_ms,
        };
    }
    leader_tasks->has_queues = true;
}

static void measure(void *argument) {
    struct tracked_model *tracked_model = argument;
    const struct kafka_link *link = tracked_model->leader_tasks->link;
    tracked_model->succeeded = backlog_of_model(
        &tracked_model->next_backlog, producer_client(link->producer), &tracked_model->leader_tasks->readers,
        tracked_model->model->text, tracked_model->dated, &tracked_model->error);
}

static void store_measurement(void *argument, bool abandoned) {
    struct tracked_model *tracked_model = argument;
    if (abandoned) {
        return;
    }
    if (tracked_model->succeeded) {
        tracked_model->backlog = tracked_model->next_backlog;
        tracked_model->measured_ms = clock_monotonic_ms();
    } else if (!tracked_model->failing) {
        log_warning("%s", tracked_model->error.message);
    }
    tracked_model->failing = !tracked_model->succeeded;
    update_drain(tracked_model);
    if (--tracked_model->leader_tasks->measuring == 0) {
        gather_queues(tracked_model->leader_tasks);
    }
}

static void track_new_models(struct leader_tasks *leader_tasks) {
    const struct registry *registry = registry_client_registry(leader_tasks->registry_client);
    for (size_t i = 0; i < registry->count; i++) {
        const struct registry_name *name = registry->names[i];
        if (name->is_model && !map_get(&leader_tasks->models_by_name, name->text, strlen(name->text))) {
            struct tracked_model *tracked_model = memory_new(1, sizeof *tracked_model);
            tracked_model->leader_tasks = leader_tasks;
            tracked_model->model = name;
            map_put(&leader_tasks->models_by_name, name->text, strlen(name->text), tracked_model);
            LIST_INSERT_HEAD(&leader_tasks->models, tracked_model, in_models);
        }
    }
}

static void measure_if_due(struct tracked_model *tracked_model) {
    bool is_awaited =
        tracked_model->model->model_retired ? tracked_model->drain != NULL : !is_served(tracked_model);
    if (is_awaited || tracked_model->measured_ms == 0 ||
        clock_monotonic_ms() - tracked_model->measured_ms >= SLOW_ROUND_MS) {
        /* Finding the oldest job's age is slower, so it waits until a count has found jobs. */
        tracked_model->dated =
            is_awaited && !tracked_model->model->model_retired && backlog_total(&tracked_model->backlog) > 0;
        tracked_model->leader_tasks->measuring++;
        background_submit(tracked_model->leader_tasks->background, measure, store_measurement, tracked_model);
    }
}

static void run_round(void *argument) {
    struct leader_tasks *leader_tasks = argument;
    leader_tasks_note_change(leader_tasks);
    if (leader_tasks->measuring > 0) {
        return;
    }
    track_new_models(leader_tasks);
    /* With only one model this is pointless: when its workers are down, there is no leader either. */
    bool measures = leads(leader_tasks) && leader_tasks->models_by_name.count > 1;
    leader_tasks->has_queues &= measures;
    struct tracked_model *tracked_model;
    LIST_FOREACH (tracked_model, &leader_tasks->models, in_models) {
        if (measures) {
            measure_if_due(tracked_model);
        } else {
            tracked_model->measured_ms = 0;
        }
    }
}

struct leader_tasks *leader_tasks_new(const struct kafka_link *link,
                                      const struct registry_client *registry_client,
                                      const struct intake *intake, const struct work_settings *work) {
    struct leader_tasks *leader_tasks = memory_new(1, sizeof *leader_tasks);
    leader_tasks->link = link;
    leader_tasks->readers.settings = link->settings;
    leader_tasks->registry_client = registry_client;
    leader_tasks->intake = intake;
    leader_tasks->drain_settings.cancels = work->cancels;
    leader_tasks->drain_settings.stream_interval_ms = work->stream_interval_ms;
    leader_tasks->background = background_new(link->loop, "kafka-backlog");
    leader_tasks->timer = watch_interval(link->loop, ROUND_MS, run_round, leader_tasks);
    return leader_tasks;
}

const struct measured_queues *leader_tasks_queues(const struct leader_tasks *leader_tasks) {
    return leader_tasks->has_queues && leads(leader_tasks) ? &leader_tasks->queues : NULL;
}

void leader_tasks_leave(struct leader_tasks *leader_tasks) {
    leader_tasks->leaving = true;
    leader_tasks_note_change(leader_tasks);
}

bool leader_tasks_has_left(const struct leader_tasks *leader_tasks) {
    const struct tracked_model *tracked_model;
    LIST_FOREACH (tracked_model, &leader_tasks->models, in_models) {
        if (tracked_model->drain && !group_has_left(work_group(tracked_model->drain))) {
            return false;
        }
    }
    return true;
}

static void free_tracked_model(void *argument) {
    struct tracked_model *tracked_model = argument;
    if (tracked_model->drain) {
        work_free(tracked_model->drain);
    }
    free(tracked_model);
}

void leader_tasks_free(struct leader_tasks *leader_tasks) {
    background_free(leader_tasks->background);
    group_readers_free(&leader_tasks->readers);
    watch_free(leader_tasks->timer);
    map_free(&leader_tasks->models_by_name, free_tracked_model);
    free(leader_tasks->queues.items);
    free(leader_tasks);
}
