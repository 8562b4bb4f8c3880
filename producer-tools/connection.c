#include "producer-tools/connection.h"

#include "producer-tools/console.h"

bool connection_prepare(rd_kafka_t *client, const struct kafka_settings *settings, enum topic_kind kind,
                        struct error *error) {
    struct error first;
    if (!kafka_client_connect(client, settings, SILENCE_MS, &first)) {
        console_note("waiting for Kafka: %s", first.message);
        if (!kafka_client_connect(client, settings, SILENCE_MS, error)) {
            /* librdkafka reports a cause only once, so the first try has the better words. */
            *error = first;
            return false;
        }
    }
    return topics_ensure(client, settings->namespace, &kind, 1, error);
}
