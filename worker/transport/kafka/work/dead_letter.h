/* Records that cannot be run are kept on a topic of their own. */
#pragma once

#include "kafka/producer.h"

/* The request, byte for byte, with the reason in a header. */
void dead_letter_send(const struct kafka_link *link, struct outbox *outbox,
                      const struct kafka_record *request, const char *reason);
