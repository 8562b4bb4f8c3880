#include "tests/simulator/clients.h"

#include <string.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "tests/simulator/world/random.h"
#include "tests/simulator/world/scenario.h"

enum {
    MAX_BURSTS = 4
};

static const char ID_START[] = "{\"id\":\"job-";

static struct {
    struct client_job jobs[MAX_JOBS];
    int count;
    int planned; /* and not yet published; cancels too */
    int64_t bursts_us[MAX_BURSTS];
    int burst_count;
} clients;

static void append(struct log *log, const char *key, char *value, int64_t timestamp_ms) {
    struct kafka_record record = {key, strlen(key), value, strlen(value), NULL};
    log_append(log, (struct entry){.record = record, .timestamp_ms = timestamp_ms});
}

/* Event time, seconds in place of milliseconds, a fast clock, or none. */
static int64_t draw_timestamp_ms(void) {
    int64_t now_ms = now_us() / MS;
    const int64_t odd_ms[] = {now_ms - 3600000, now_ms / 1000, now_ms + 3600000, -1};
    return scenario_strikes(FAULT_ODD_TIMESTAMP, 2) ? odd_ms[random_between(0, COUNT_OF(odd_ms) - 1)]
                                                    : now_ms;
}

static void append_cancel(const char *id, const char *origin) {
    char *value = origin ? memory_format("{\"cancel\":\"%s\",\"origin\":\"%s\"}", id, origin)
                         : memory_format("{\"cancel\":\"%s\"}", id);
    append(topic_log(cluster_topic(TOPIC_CONTROL), 0), "", value, draw_timestamp_ms());
}

/* Without the brokers' timestamps, nobody can tell whether a job came before a cancel that names no origin.
 */
static void cancel(void *argument) {
    struct client_job *job = argument;
    job->cancelled_us = now_us();
    clients.planned--;
    append_cancel(job->id, !scenario.requests_have_broker_time || random_one_in(3) ? job->origin : NULL);
}

static void draw_kind(struct client_job *job) {
    static const enum job_kind rare[] = {JOB_MALFORMED, JOB_MISADDRESSED, JOB_REFUSED, JOB_ENDLESS};
    job->kind = random_one_in(8) ? rare[random_between(0, COUNT_OF(rare) - 1)] : JOB_PLAIN;
    if (job->number == 1 && scenario.theme == THEME_POISON && random_one_in(4)) {
        job->kind = JOB_OVERSIZED;
        job->streams = false;
        job->choice_count = MAX_JOB_CHOICES;
        job->max_tokens = INT32_MAX;
    } else if (job->number == 1 && scenario.theme == THEME_POISON) {
        job->kind = JOB_POISON;
        job->fatal_position = (int)random_between(0, MIN(job->max_tokens - 1, 3));
    } else if (job->number == 1 && scenario.theme == THEME_EVICTION) {
        job->kind = JOB_EVICTED;
        job->streams = false;
        job->choice_count = 1;
        job->max_tokens = (int)(8 * SECOND / scenario.step_us);
    } else if (job->number < 3 && scenario.theme == THEME_BIG_ANSWERS) {
        job->kind = JOB_PLAIN;
        job->is_big = true;
        job->choice_count = 1;
        job->max_tokens = (int)random_between(4, 14);
    } else if (job->kind == JOB_ENDLESS) {
        job->max_tokens = INT32_MAX;
    }
}

static void draw_ending(struct client_job *job) {
    bool is_endless = job->kind == JOB_ENDLESS;
    if (is_endless ? random_one_in(2) : job->kind == JOB_PLAIN && random_one_in(20)) {
        clients.planned++;
        timeline_after(random_between(0, 1500 * MS), NULL, cancel, job);
    } else if (is_endless) {
        job->timeout_us = random_between(1, 2) * SECOND;
    } else if (job->kind == JOB_PLAIN && random_one_in(4)) {
        job->timeout_us = 30 * SECOND;
    }
}

static void draw_job(struct client_job *job) {
    bool wants_long_jobs = scenario.theme == THEME_ROLLING_RESTART || scenario.theme == THEME_LOST_STATE;
    bool is_crowd = scenario_is_crowded();
    job->priority = random_one_in(5) && !is_crowd ? PRIORITY_BATCH : PRIORITY_INTERACTIVE;
    job->streams = !random_one_in(3);
    job->choice_count = random_one_in(5) && !is_crowd ? (int)random_between(2, MAX_JOB_CHOICES) : 1;
    job->max_tokens = (int)random_between(1, is_crowd ? 2 : random_one_in(3) ? 24 : 6);
    if (!is_crowd && random_one_in(wants_long_jobs ? 2 : 40)) {
        job->choice_count = 1;
        job->max_tokens = (int)(random_between(SECOND, 4 * SECOND) / scenario.step_us);
    }
    draw_kind(job);
    draw_ending(job);
    job->has_reply_topic = scenario.theme == THEME_REPLY_FLOOD    ? !random_one_in(30)
                           : scenario.theme == THEME_REPLY_OUTAGE ? random_one_in(2)
                                                                  : random_one_in(5);
    job->has_reply_topic &= job->kind != JOB_MALFORMED && job->kind != JOB_MISADDRESSED;
}

static char *request_of(const struct client_job *job) {
    struct buffer text = {0};
    buffer_format(&text, "%s%d\",\"stream\":%s,\"n\":%d,\"max_tokens\":%d", ID_START, job->number,
                  job->streams ? "true" : "false", job->choice_count, job->max_tokens);
    if (job->has_reply_topic || job->kind == JOB_MISADDRESSED) {
        buffer_format(&text, ",\"reply_topic\":\"%s%s\"", cluster_topic(TOPIC_REPLIES)->name,
                      job->has_reply_topic ? "" : ".missing");
    }
    if (job->timeout_us > 0) {
        buffer_format(&text, ",\"timeout\":%d", (int)(job->timeout_us / SECOND));
    }
    if (job->priority == PRIORITY_BATCH) {
        buffer_append_text(&text, ",\"priority\":\"batch\"");
    }
    /* A worker frees a long prompt while its job is parked. */
    buffer_format(&text, ",\"prompt\":\"%*s\"", job->has_reply_topic && random_one_in(4) ? 2100 : 1, "p");
    buffer_append_text(&text, job->kind == JOB_MALFORMED ? "," : "}");
    return text.data;
}

static bool publish(void) {
    struct topic *topic = cluster_topic(TOPIC_REQUESTS);
    if (topic->partition_count == 0 || clients.count == MAX_JOBS) {
        return false;
    }
    struct client_job *job = &clients.jobs[clients.count];
    *job = (struct client_job){.number = clients.count++, .published_us = now_us()};
    snprintf(job->id, sizeof job->id, "job-%d", job->number);
    draw_job(job);
    int64_t choice = scenario.theme == THEME_MANY_PARTITIONS ? job->number : random_between(0, INT32_MAX);
    struct log *log = topic_log(topic, (int32_t)(choice % topic->partition_count));
    kafka_record_origin(job->origin, log->partition, log->end);
    append(log, job->id, request_of(job), draw_timestamp_ms());
    if (scenario_strikes(FAULT_TRANSACTION, 2)) {
        log_append(log, (struct entry){.timestamp_ms = now_us() / MS, .is_hidden = true});
    }
    return true;
}

void clients_publish(int count) {
    for (int i = 0; i < count; i++) {
        publish();
    }
}

static void publish_planned(void *context) {
    if (publish()) {
        clients.planned--;
    } else {
        timeline_after(100 * MS, NULL, publish_planned, context);
    }
}

int64_t clients_busy_delay_us(void) {
    int64_t burst_us = clients.bursts_us[random_between(0, clients.burst_count - 1)];
    int64_t delay_us = burst_us + random_between(MS, random_one_in(2) ? 30 * MS : SECOND);
    int64_t calm_us = scenario.calm_us - START_US;
    return delay_us < calm_us && !random_one_in(3) ? delay_us : random_between(MS, calm_us - 1);
}

void clients_reset(void) {
    clients.count = 0;
    clients.planned = scenario.job_count;
    clients.burst_count = (int)random_between(1, MAX_BURSTS);
    for (int i = 0; i < clients.burst_count; i++) {
        clients.bursts_us[i] = random_between(0, scenario.calm_us - START_US);
    }
    bool come_together = scenario.theme == THEME_MANY_PARTITIONS;
    for (int i = 0; i < scenario.job_count; i++) {
        timeline_after(come_together ? MS + clients.bursts_us[0] : clients_busy_delay_us(), NULL,
                       publish_planned, NULL);
    }
    if (scenario.requests_have_broker_time) {
        append_cancel("job-2", NULL); /* it is older than the job, and must not touch it */
    }
}

bool clients_is_published(void) {
    return clients.planned == 0;
}

int clients_count(void) {
    return clients.count;
}

const struct client_job *clients_job(int number) {
    return &clients.jobs[number];
}

const struct client_job *clients_find(const char *text, size_t length) {
    const char *found = text ? memmem(text, length, ID_START, strlen(ID_START)) : NULL;
    long number = found ? strtol(found + strlen(ID_START), NULL, 10) : -1;
    return number >= 0 && number < clients.count ? &clients.jobs[number] : NULL;
}

const struct client_job *clients_job_in(const struct log *log, int64_t offset) {
    const struct kafka_record *record = &log->entries[offset].record;
    return clients_find(record->value, record->value_length);
}
