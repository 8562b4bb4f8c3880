#include "transport/kafka/steward.h"

#include <string.h>

#include "base/background.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "kafka/backlog.h"
#include "kafka/producer.h"

enum {
    ROUND_MS = 500,
    /* A served model is measured too, so that there is a figure at the moment that its last worker goes; and
     * a retired one for ever, since a frozen intake may forward a job to it at any time. */
    SLOW_ROUND_MS = 3000
};

/* A model in the steward's care. */
struct ward {
    LIST_ENTRY(ward) in_steward;
    struct steward *steward;
    const struct registry_name *model;
    struct backlog backlog;
    int64_t measured_ms; /* 0 unless it has been since this worker took the lead */
    bool failing;

    struct work *drain; /* or NULL */
    bool drain_leaves;

    /* These belong to the background thread while it measures. */
    struct backlog draft;
    bool dated;
    bool succeeded;
    struct error error;
};

struct steward {
    const struct kafka_link *link;
    const struct catalog *catalog;
    const struct intake *intake;
    struct work_settings drain_settings;
    struct background *background;
    struct group_readers readers; /* that thread's */
    struct watch *timer;
    LIST_HEAD(, ward) wards;
    struct map ward_by_name;
    int measuring; /* wards */
    bool leaving;

    struct measured_queues queues;
    size_t queue_capacity;
    bool has_queues;
};

static bool leads(const struct steward *steward) {
    return !steward->leaving && intake_status(steward->intake).leads;
}

static bool is_served(const struct ward *ward) {
    return catalog_is_served(ward->steward->catalog, ward->model);
}

static void start_drain(struct ward *ward) {
    struct steward *steward = ward->steward;
    log_info("answering the jobs of the retired model %s, which has no worker", ward->model->text);
    struct work_settings settings = steward->drain_settings;
    settings.model = ward->model->text;
    struct error error;
    ward->drain = work_new(steward->link, &settings, &error);
    ward->drain_leaves = false;
    if (!ward->drain) {
        kafka_link_fail(steward->link, &error);
    }
}

static void tend_drain(struct ward *ward) {
    bool wanted = ward->model->model_retired && backlog_total(&ward->backlog) > 0 && !is_served(ward) &&
                  leads(ward->steward);
    if (!ward->drain) {
        if (wanted) {
            start_drain(ward);
        }
    } else if (!wanted && !ward->drain_leaves) {
        ward->drain_leaves = true;
        group_leave(work_group(ward->drain), 0);
    } else if (ward->drain_leaves && group_has_left(work_group(ward->drain))) {
        work_free(ward->drain);
        ward->drain = NULL;
    }
}

void steward_note_change(struct steward *steward) {
    struct ward *ward;
    LIST_FOREACH (ward, &steward->wards, in_steward) {
        tend_drain(ward);
    }
}

static void gather_queues(struct steward *steward) {
    struct measured_queues *queues = &steward->queues;
    queues->count = 0;
    const struct ward *ward;
    LIST_FOREACH (ward, &steward->wards, in_steward) {
        if (ward->model->model_retired || ward->measured_ms == 0) {
            continue;
        }
        queues->items =
            memory_grow(queues->items, &steward->queue_capacity, queues->count + 1, sizeof *queues->items);
        queues->items[queues->count++] = (struct measured_queue){
            .model = ward->model->text,
            .jobs = backlog_total(&ward->backlog),
            .batch_jobs = ward->backlog.unfinished[PRIORITY_BATCH],
            .oldest_ms = ward->backlog.oldest_ms,
        };
    }
    steward->has_queues = true;
}

static void measure(void *argument) {
    struct ward *ward = argument;
    const struct kafka_link *link = ward->steward->link;
    ward->succeeded = backlog_of_model(&ward->draft, producer_client(link->producer), &ward->steward->readers,
                                       ward->model->text, ward->dated, &ward->error);
}

static void store_measurement(void *argument, bool abandoned) {
    struct ward *ward = argument;
    if (abandoned) {
        return;
    }
    if (ward->succeeded) {
        ward->backlog = ward->draft;
        ward->measured_ms = clock_monotonic_ms();
    } else if (!ward->failing) {
        log_warning("%s", ward->error.message);
    }
    ward->failing = !ward->succeeded;
    tend_drain(ward);
    if (--ward->steward->measuring == 0) {
        gather_queues(ward->steward);
    }
}

static void add_wards(struct steward *steward) {
    const struct registry *registry = catalog_registry(steward->catalog);
    for (size_t i = 0; i < registry->count; i++) {
        const struct registry_name *name = registry->names[i];
        if (name->is_model && !map_get(&steward->ward_by_name, name->text, strlen(name->text))) {
            struct ward *ward = memory_new(1, sizeof *ward);
            ward->steward = steward;
            ward->model = name;
            map_put(&steward->ward_by_name, name->text, strlen(name->text), ward);
            LIST_INSERT_HEAD(&steward->wards, ward, in_steward);
        }
    }
}

static void measure_if_due(struct ward *ward) {
    bool is_awaited = ward->model->model_retired ? ward->drain != NULL : !is_served(ward);
    if (is_awaited || ward->measured_ms == 0 || clock_monotonic_ms() - ward->measured_ms >= SLOW_ROUND_MS) {
        /* The first jobs are counted before they are dated, which is slower. */
        ward->dated = is_awaited && !ward->model->model_retired && backlog_total(&ward->backlog) > 0;
        ward->steward->measuring++;
        background_submit(ward->steward->background, measure, store_measurement, ward);
    }
}

static void run_round(void *argument) {
    struct steward *steward = argument;
    steward_note_change(steward);
    if (steward->measuring > 0) {
        return;
    }
    add_wards(steward);
    /* Where there is one model, no worker is left to show its queue once its own are down. */
    bool measures = leads(steward) && steward->ward_by_name.count > 1;
    steward->has_queues &= measures;
    struct ward *ward;
    LIST_FOREACH (ward, &steward->wards, in_steward) {
        if (measures) {
            measure_if_due(ward);
        } else {
            ward->measured_ms = 0;
        }
    }
}

struct steward *steward_new(const struct kafka_link *link, const struct catalog *catalog,
                            const struct intake *intake, const struct work_settings *work) {
    struct steward *steward = memory_new(1, sizeof *steward);
    steward->link = link;
    steward->readers.settings = link->settings;
    steward->catalog = catalog;
    steward->intake = intake;
    steward->drain_settings.cancels = work->cancels;
    steward->drain_settings.stream_interval_ms = work->stream_interval_ms;
    steward->background = background_new(link->loop, "kafka-backlog");
    steward->timer = watch_interval(link->loop, ROUND_MS, run_round, steward);
    return steward;
}

const struct measured_queues *steward_queues(const struct steward *steward) {
    return steward->has_queues && leads(steward) ? &steward->queues : NULL;
}

void steward_leave(struct steward *steward) {
    steward->leaving = true;
    steward_note_change(steward);
}

bool steward_has_left(const struct steward *steward) {
    const struct ward *ward;
    LIST_FOREACH (ward, &steward->wards, in_steward) {
        if (ward->drain && !group_has_left(work_group(ward->drain))) {
            return false;
        }
    }
    return true;
}

static void free_ward(void *argument) {
    struct ward *ward = argument;
    if (ward->drain) {
        work_free(ward->drain);
    }
    free(ward);
}

void steward_free(struct steward *steward) {
    background_free(steward->background);
    group_readers_free(&steward->readers);
    watch_free(steward->timer);
    map_free(&steward->ward_by_name, free_ward);
    free(steward->queues.items);
    free(steward);
}
