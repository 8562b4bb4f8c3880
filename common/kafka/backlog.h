/* How many jobs a consumer group has yet to finish, from Kafka alone: its commits, their ledgers and the ends
 * of the logs. It needs no member of the group. The calls block. */
#pragma once

#include "kafka/group_readers.h"
#include "kafka/topics.h"

struct backlog {
    int64_t unfinished[PRIORITY_COUNT];
    int64_t begun;     /* those of them whose streams have a record */
    int64_t oldest_ms; /* when the oldest reached its topic, roughly; 0 for none or undated */
    int64_t position;  /* changes whenever a job is taken */
};

/* `backlog` is zeroed or holds the last measurement, whose date is kept if it still holds: finding one takes
 * up to twenty requests, so it is done only if `dated`. A failure leaves it as it was. */
bool backlog_of_model(struct backlog *backlog, rd_kafka_t *client, struct group_readers *readers,
                      const char *model, bool dated, struct error *error);

/* The requests that no worker has passed on to their models yet. */
bool backlog_of_requests(int64_t *count, rd_kafka_t *client, struct group_readers *readers,
                         struct error *error);

int64_t backlog_total(const struct backlog *backlog);
