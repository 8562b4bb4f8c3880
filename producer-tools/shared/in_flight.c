#include "producer-tools/shared/in_flight.h"

#include <string.h>

#include "base/clock.h"
#include "base/memory.h"

struct job_in_flight {
    struct watched_job watched;
    int64_t number;
    bool in_doubt;
    bool is_lost;
    bool has_fallen_back;
};

static struct job_in_flight *find(const struct in_flight *flights, int64_t number) {
    return map_get(&flights->jobs, &number, sizeof number);
}

static bool has_read_until(void *context, int64_t when_ms) {
    struct in_flight *flights = context;
    return sources_have_read_until(reader_sources(flights->reader), when_ms);
}

static void on_lost(void *context, struct watched_job *watched) {
    struct in_flight *flights = context;
    struct job_in_flight *job = watched->context;
    loss_watch_remove(watched);
    job->is_lost = true;
    flights->lost =
        memory_grow(flights->lost, &flights->lost_capacity, flights->lost_count + 1, sizeof job->number);
    flights->lost[flights->lost_count++] = job->number;
}

static void lose_if_in_doubt(void *flights, const void *key, size_t size, void *value) {
    (void)key;
    (void)size;
    struct job_in_flight *job = value;
    if (job->in_doubt && job->watched.is_watched) {
        on_lost(flights, &job->watched);
    }
}

static void on_blind(void *context, const char *remedy) {
    struct in_flight *flights = context;
    console_note("warning: a job that Kafka has lost would be waited for: %s", remedy);
    flights->is_blind = true;
    map_each(&flights->jobs, lose_if_in_doubt, flights);
}

void in_flight_open(struct in_flight *flights, const struct kafka_settings *settings, struct reader *reader) {
    static const struct loss_handler handler = {
        .has_read_until = has_read_until, .on_lost = on_lost, .on_blind = on_blind};
    flights->reader = reader;
    flights->watch = loss_watch_new(settings, &handler, flights);
}

void in_flight_close(struct in_flight *flights) {
    loss_watch_free(flights->watch);
    map_free(&flights->jobs, free);
    free(flights->lost);
}

void in_flight_add(struct in_flight *flights, int64_t number) {
    struct job_in_flight *job = find(flights, number);
    if (!job) {
        job = memory_new(1, sizeof *job);
        job->number = number;
        map_put(&flights->jobs, &number, sizeof number, job);
    }
    loss_watch_remove(&job->watched);
    job->is_lost = false;
}

void in_flight_place(struct in_flight *flights, int64_t number, const struct watched_job *place,
                     bool in_doubt) {
    struct job_in_flight *job = find(flights, number);
    if (!job) {
        return;
    }
    loss_watch_remove(&job->watched);
    job->watched = *place;
    job->watched.context = job;
    job->in_doubt = in_doubt;
    loss_watch_add(flights->watch, &job->watched);
    if (in_doubt && flights->is_blind) {
        on_lost(flights, &job->watched);
    }
}

void in_flight_remove(struct in_flight *flights, int64_t number) {
    struct job_in_flight *job = map_remove(&flights->jobs, &number, sizeof number);
    if (job) {
        loss_watch_remove(&job->watched);
        free(job);
    }
}

static bool is_of_latest_copy(const struct job_in_flight *job, const struct stream_record *record) {
    char origin[ORIGIN_SIZE];
    kafka_record_origin(origin, job->watched.partition, job->watched.offset);
    return job->watched.is_watched && (job->watched.offset < 0 || strcmp(origin, record->origin) == 0);
}

/* A worker that cannot write the reply topic says so on the tokens topic. The reply topic may only have been
 * missing for a moment, so that error counts when it comes a second time. */
bool in_flight_hear(struct in_flight *flights, int64_t number, const struct stream_record *record) {
    struct job_in_flight *job = find(flights, number);
    if (!job) {
        return false;
    }
    if (!reader_is_fallback(flights->reader)) {
        job->watched.heard_ms = clock_monotonic_ms();
        return true;
    }
    if (!record->done || !is_of_latest_copy(job, record)) {
        return false;
    }
    if (job->has_fallen_back) {
        return true;
    }
    job->has_fallen_back = true;
    on_lost(flights, &job->watched);
    return false;
}

bool in_flight_take_lost(struct in_flight *flights, int64_t *number) {
    while (flights->lost_count > 0) {
        *number = flights->lost[--flights->lost_count];
        const struct job_in_flight *job = find(flights, *number);
        if (job && job->is_lost) {
            return true;
        }
    }
    return false;
}
