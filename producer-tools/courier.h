/* Many jobs in flight at once. Each has a number, and its id is the courier's name and that number.
 * The streams come back on one partition of NS.tokens.batch, chosen by the name. Every courier shares that
 * topic, so none leaves anything behind that retention does not remove. */
#pragma once

#include "producer-tools/reader.h"

enum {
    COURIER_NAME_SIZE = 48
};

struct courier;

/* Writes KIND-RANDOM. */
void courier_draw_name(char name[COURIER_NAME_SIZE], const char *kind);

/* Blocks until the topics exist. Jobs are gathered for `linger_ms` before they are sent. */
struct courier *courier_new(const struct kafka_settings *settings, const char *name, const char *linger_ms,
                            struct error *error);

/* Takes NULL. */
void courier_free(struct courier *courier);

/* Before the first courier_next. Looks for the jobs that a courier of this name has published since a
 * Unix time, and whose streams can still be read whole. Those for which `adopt` returns true will be. */
bool courier_recall(struct courier *courier, int64_t since_ms, bool (*adopt)(void *context, int64_t number),
                    void *context, struct error *error);

/* Sets to null, in a job's overrides, the fields that courier_publish writes. */
void courier_reserve_fields(json_t *overrides);

/* False while too many bytes wait for the broker. */
bool courier_has_room(const struct courier *courier);

/* `members` is `,"name":value` for each field. Waits out any outage, in the background. */
bool courier_publish(struct courier *courier, int64_t number, const struct buffer *members,
                     struct error *error);
bool courier_cancel(struct courier *courier, int64_t number, struct error *error);

/* Blocks until the broker has all that was published and cancelled. */
bool courier_flush(struct courier *courier, int timeout_ms, struct error *error);

/* As reader_next, with the number of the record's job. A job that Kafka has refused for its size gets a last
 * record with an error, as a worker would write it. */
enum reader_result courier_next(struct courier *courier, int64_t *number, struct stream_record *record,
                                struct error *error);

/* Says what a silence may be due to. */
void courier_note_silence(struct courier *courier);
