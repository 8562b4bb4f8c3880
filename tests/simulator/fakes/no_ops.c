/* Stubs for what the transport calls, but the invariants do not depend on. */
#include "tokenizer/tokenizer.h"
#include "transport/kafka/kv_publisher.h"
#include "transport/kafka/leader_tasks.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters,bugprone-reserved-identifier) */

static char nothing;

bool __wrap_kafka_client_connect(rd_kafka_t *client, const struct kafka_settings *settings, int timeout_ms,
                                 struct error *error) {
    return true;
}

bool __wrap_topics_check_all(rd_kafka_t *client, const char *namespace, const struct work_topics *work,
                             int work_partitions, struct error *error) {
    return true;
}

struct kv_publisher *kv_publisher_new(const struct kafka_link *link, const struct kv_event_source *source) {
    return (void *)&nothing;
}

void kv_publisher_add(struct kv_publisher *publisher, const struct cache_event *events, size_t count) {
}

void kv_publisher_close(struct kv_publisher *publisher) {
}

struct leader_tasks *leader_tasks_new(const struct kafka_link *link,
                                      const struct registry_client *registry_client,
                                      const struct intake *intake, const struct work_settings *work) {
    return (void *)&nothing;
}

void leader_tasks_note_change(struct leader_tasks *tasks) {
}

const struct measured_queues *leader_tasks_queues(const struct leader_tasks *tasks) {
    return NULL;
}

void leader_tasks_leave(struct leader_tasks *tasks) {
}

bool leader_tasks_has_left(const struct leader_tasks *tasks) {
    return true;
}

void leader_tasks_free(struct leader_tasks *tasks) {
}

void routing_note_cache(struct routing *routing, const struct cache_event *events, size_t count) {
}

void routing_note_prompt(struct routing *routing, const struct job_body *body, const char *adapter,
                         const struct digest *block_hashes, size_t block_count) {
}

void routing_leave(struct routing *routing) {
}

struct digest __wrap_tokenizer_fingerprint(const struct tokenizer *tokenizer) {
    return (struct digest){{1}};
}

/* NOLINTEND(misc-unused-parameters,bugprone-reserved-identifier) */
