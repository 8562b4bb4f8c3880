/* The replies that workers could not write to the reply consumer: errors, on the tokens topic. Nearly all of
 * that topic is other programs' streams, so it is read only while a job has been silent for some seconds. */
#pragma once

#include "producer-tools/gateway/reply_consumer.h"

struct fallback_poller;

/* For how long the job that has waited longest for a record has done so. 0 without jobs. */
typedef int64_t fallback_poller_silence_ms(void *context);

/* While there is such a job, the topic's records since its last news go to `on_record`, each once. */
struct fallback_poller *fallback_poller_new(const struct kafka_link *link,
                                            fallback_poller_silence_ms *silence_ms,
                                            reply_consumer_handler *on_record, void *context,
                                            struct error *error);

/* Takes NULL. */
void fallback_poller_free(struct fallback_poller *fallback_poller);
