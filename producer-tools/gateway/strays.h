/* The replies that workers could not write to the mailslot: errors, on the tokens topic. Nearly all of that
 * topic is other programs' streams, so it is read only while a job has been silent for some seconds. */
#pragma once

#include "producer-tools/gateway/mailslot.h"

struct strays;

/* For how long the job that has waited longest for a record has done so. 0 without jobs. */
typedef int64_t strays_silence_ms(void *context);

/* While there is such a job, the topic's records since its last news go to `on_record`, each once. */
struct strays *strays_new(const struct kafka_link *link, strays_silence_ms *silence_ms,
                          mailslot_handler *on_record, void *context, struct error *error);

/* Takes NULL. */
void strays_free(struct strays *strays);
