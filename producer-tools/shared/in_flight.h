/* A job client's jobs, from their publishing to their last record, and which of them are lost. */
#pragma once

#include "base/map.h"
#include "producer-tools/shared/loss_watch.h"
#include "producer-tools/shared/reader.h"

/* Zeroed before in_flight_open. */
struct in_flight {
    struct reader *reader;
    struct loss_watch *watch;
    bool is_blind;
    struct map jobs; /* by number */
    int64_t *lost;   /* [lost_count] numbers, some perhaps of jobs that have ended since */
    size_t lost_count;
    size_t lost_capacity;
};

void in_flight_open(struct in_flight *flights, const struct kafka_settings *settings, struct reader *reader);
void in_flight_close(struct in_flight *flights);

/* It is being published, perhaps not for the first time. */
void in_flight_add(struct in_flight *flights, int64_t number);

/* It has been stored at `place`. A job `in_doubt` counts as lost if losses cannot be noticed. */
void in_flight_place(struct in_flight *flights, int64_t number, const struct watched_job *place,
                     bool in_doubt);

void in_flight_remove(struct in_flight *flights, int64_t number);

/* Takes the reader's latest record, and returns whether that should count. */
bool in_flight_hear(struct in_flight *flights, int64_t number, const struct stream_record *record);

bool in_flight_take_lost(struct in_flight *flights, int64_t *number);
