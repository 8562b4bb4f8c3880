/* Many jobs in flight at once. Each has a number, and its id is the exchange's name and that number.
 * The streams come back on one partition of NS.tokens.batch, chosen by the name. Every exchange shares that
 * topic, so none leaves anything behind that retention does not remove. */
#pragma once

#include "producer-tools/reader.h"

enum {
    EXCHANGE_NAME_SIZE = 48
};

struct exchange;

/* Writes KIND-RANDOM. */
void exchange_draw_name(char name[EXCHANGE_NAME_SIZE], const char *kind);

/* Blocks until the topics exist. Jobs are gathered for `linger_ms` before they are sent. */
struct exchange *exchange_new(const struct kafka_settings *settings, const char *name, const char *linger_ms,
                              struct error *error);

/* Takes NULL. */
void exchange_free(struct exchange *exchange);

/* Before the first exchange_next. Looks for the jobs that an exchange of this name has published since a
 * Unix time, and whose streams can still be read whole. Those for which `adopt` returns true will be. */
bool exchange_recall(struct exchange *exchange, int64_t since_ms,
                     bool (*adopt)(void *context, int64_t number), void *context, struct error *error);

/* Sets to null, in a job's overrides, the fields that exchange_publish writes. */
void exchange_reserve_fields(json_t *overrides);

/* False while too many bytes wait for the broker. */
bool exchange_has_room(const struct exchange *exchange);

/* `members` is `,"name":value` for each field. Waits out any outage, in the background. */
bool exchange_publish(struct exchange *exchange, int64_t number, const struct buffer *members,
                      struct error *error);
bool exchange_cancel(struct exchange *exchange, int64_t number, struct error *error);

/* Blocks until the broker has all that was published and cancelled. */
bool exchange_flush(struct exchange *exchange, int timeout_ms, struct error *error);

/* As reader_next, with the number of the record's job. A job that Kafka has refused for its size gets a last
 * record with an error, as a worker would write it. */
enum reader_result exchange_next(struct exchange *exchange, int64_t *number, struct stream_record *record,
                                 struct error *error);

/* Says what a silence may be due to. */
void exchange_note_silence(struct exchange *exchange);
