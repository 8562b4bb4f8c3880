/* Where one job client's streams come: a partition of NS.tokens.batch. Every job client shares that topic, so
 * none leaves anything behind that retention does not remove. */
#pragma once

#include "producer-tools/shared/bootstrap.h"
#include "producer-tools/shared/reader.h"

struct batch_replies {
    struct reader *reader;
    const char *prefix; /* of the jobs' ids */
    char *topic;
    int32_t partition; /* for new jobs */
    int64_t offset;    /* below it, no stream of a job yet to be published */

    int partition_count;      /* when it was opened */
    struct reply_span *spans; /* [partition_count] until reading begins */
    struct absence absence;
    int64_t recount_ms;
};

/* Blocks until the topic exists. `partition` is an earlier run's, or negative. Call batch_replies_close
 * whatever the result. */
bool batch_replies_open(struct batch_replies *replies, const struct kafka_settings *settings,
                        const char *prefix, int32_t partition, struct error *error);
void batch_replies_close(struct batch_replies *replies);

/* These two come before the first batch_replies_next, and make reading begin early enough for older jobs. The
 * first is false if the log no longer has that place; the second takes a time by the brokers' clock. */
bool batch_replies_reach_back(struct batch_replies *replies, int32_t partition, int64_t offset);
bool batch_replies_reach_back_to_time(struct batch_replies *replies, int64_t since_ms, struct error *error);

/* False while the partition for new jobs does not exist. */
bool batch_replies_exist(const struct batch_replies *replies);

/* As reader_next. */
enum reader_result batch_replies_next(struct batch_replies *replies, struct stream_record *record,
                                      struct error *error);
