#include "producer-tools/shared/fleet_snapshot.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"

static const char LOCAL_REDIS[] = "redis://localhost:6379";

/* Text, even where it looks like a number. */
static const char *const TEXT_FIELDS[] = {"model", "weights", "version", "fingerprints", "adapters"};

/* Where a part of the snapshot comes from. Each member takes two commands, given the namespace and its name.
 */
struct section {
    const char *name;
    const char *list;
    const char *hash;
    const char *more;
};

static const struct section SECTIONS[] = {
    {"workers", "ZRANGE %s:workers 0 -1", "HGETALL %s:worker:%b", "SCARD %s:worker:%b:blocks"},
    {"models", "SMEMBERS %s:models", "HGETALL %s:model:%b", "HGETALL %s:queue:%b"},
};

bool fleet_snapshot_open(struct snapshot_source *source, const struct common_settings *settings,
                         struct error *error) {
    source->namespace = settings->kafka.namespace;
    source->redis = redis_blocking_new(settings->redis ? settings->redis : LOCAL_REDIS, error);
    return source->redis;
}

void fleet_snapshot_close(struct snapshot_source *source) {
    redis_blocking_free(source->redis);
}

static json_t *text_of(const redisReply *reply) {
    struct buffer valid = {0};
    text_append_valid(&valid, reply->str, reply->len);
    json_t *text = json_string(buffer_text(&valid));
    buffer_free(&valid);
    return text;
}

static json_t *value_of(const char *field, const redisReply *reply) {
    for (size_t i = 0; i < COUNT_OF(TEXT_FIELDS); i++) {
        if (strcmp(field, TEXT_FIELDS[i]) == 0) {
            return text_of(reply);
        }
    }
    json_t *number = json_loadb(reply->str, reply->len, JSON_DECODE_ANY, NULL);
    if (json_is_number(number)) {
        return number;
    }
    json_decref(number);
    return text_of(reply);
}

static bool read_fields(json_t *entry, struct snapshot_source *source, struct error *error) {
    redisReply *reply = redis_blocking_reply(source->redis, error);
    if (!reply) {
        return false;
    }
    if (reply->type == REDIS_REPLY_INTEGER && json_object_size(entry) > 0) {
        json_object_set_new(entry, "cached_blocks", json_integer(reply->integer));
    }
    for (size_t i = 0; i + 1 < reply->elements; i += 2) {
        const char *field = reply->element[i]->str;
        json_object_set_new(entry, field, value_of(field, reply->element[i + 1]));
    }
    freeReplyObject(reply);
    return true;
}

static int compare_names(const void *left, const void *right) {
    return strcmp((*(redisReply *const *)left)->str, (*(redisReply *const *)right)->str);
}

static bool read_section(json_t *entries, struct snapshot_source *source, const struct section *section,
                         struct error *error) {
    redis_blocking_send(source->redis, section->list, source->namespace);
    redisReply *names = redis_blocking_reply(source->redis, error);
    if (!names) {
        return false;
    }
    if (names->elements > 0) {
        qsort(names->element, names->elements, sizeof(redisReply *), compare_names);
    }
    for (size_t i = 0; i < names->elements; i++) {
        const redisReply *name = names->element[i];
        redis_blocking_send(source->redis, section->hash, source->namespace, name->str, name->len);
        redis_blocking_send(source->redis, section->more, source->namespace, name->str, name->len);
    }
    bool read = true;
    for (size_t i = 0; i < names->elements && read; i++) {
        json_t *entry = json_object();
        json_t *name = text_of(names->element[i]);
        read = read_fields(entry, source, error);
        read = read && read_fields(entry, source, error);
        /* A dead worker is listed for a moment after its hash has expired. */
        if (json_object_size(entry) > 0) {
            json_object_set(entries, json_string_value(name), entry);
        }
        json_decref(name);
        json_decref(entry);
    }
    freeReplyObject(names);
    return read;
}

json_t *fleet_snapshot_take(struct snapshot_source *source, struct error *error) {
    json_t *snapshot = json_object();
    bool taken = redis_blocking_connect(source->redis, error);
    for (size_t i = 0; i < COUNT_OF(SECTIONS) && taken; i++) {
        json_t *entries = json_object();
        taken = read_section(entries, source, &SECTIONS[i], error);
        json_object_set_new(snapshot, SECTIONS[i].name, entries);
    }
    if (!taken) {
        error_prefix(error, "cannot use Redis at %s (--redis)", redis_blocking_address(source->redis));
        json_decref(snapshot);
        return NULL;
    }
    return snapshot;
}

double fleet_snapshot_number(const json_t *entry, const char *field) {
    return json_number_value(json_object_get(entry, field));
}

const char *fleet_snapshot_text(const json_t *entry, const char *field) {
    const char *text = json_string_value(json_object_get(entry, field));
    return text ? text : "";
}
