#include "producer-tools/connection.h"

#include "producer-tools/console.h"

static void note_waiting(const struct error *so_far) {
    console_note("waiting for Kafka: %s", so_far->message);
}

bool connection_prepare(rd_kafka_t *client, const struct kafka_settings *settings, enum topic_kind kind,
                        struct error *error) {
    return kafka_client_connect_aloud(client, settings, 2 * SILENCE_MS, note_waiting, error) &&
           topics_ensure(client, settings->namespace, &kind, 1, error);
}
