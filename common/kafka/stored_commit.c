#include "kafka/stored_commit.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/memory.h"
#include "protocol/json_text.h"

enum {
    COMMIT_VERSION = 2
};

static bool unpack(struct stored_commit *stored, json_t *object) {
    if (json_integer_value(json_object_get(object, "v")) == 1) {
        stored->is_version_1 = true;
        stored->state = object;
        return !json_unpack(object, "{sI s?I}", "offset", &stored->offset, "epoch", &stored->epoch);
    }
    const char *owner = "";
    int is_complete = 0;
    struct log_mark *log = &stored->log;
    int failed =
        json_unpack(object, "{sI sI sI ss s[IIb] sI s?o}", "offset", &stored->offset, "epoch", &stored->epoch,
                    "serial", &stored->serial, "owner", &owner, "log", &log->offset, &log->latest_ms,
                    &is_complete, "copy", &stored->copy_offset, "state", &stored->state);
    log->is_complete = is_complete;
    snprintf(stored->owner, sizeof stored->owner, "%s", owner);
    return !failed;
}

static bool is_in_range(const struct stored_commit *stored) {
    return stored_is_count(stored->offset) && stored_is_count(stored->epoch) &&
           stored_is_count(stored->serial) && stored_is_count(stored->log.offset) &&
           stored_is_count(stored->log.latest_ms) && stored_is_count(stored->copy_offset);
}

enum stored_status stored_commit_read(struct stored_commit *stored, const char *text, size_t length,
                                      int64_t offset) {
    *stored = (struct stored_commit){.offset = offset};
    struct stored_commit read = {0};
    json_t *object;
    enum stored_status status = stored_read_up_to(&object, text, length, COMMIT_VERSION);
    if (status != STORED_READ) {
        return status;
    }
    if (unpack(&read, object) && is_in_range(&read) && (offset < 0 || read.offset == offset)) {
        json_incref(read.state);
        *stored = read;
    } else {
        status = STORED_FOREIGN;
    }
    json_decref(object);
    return status;
}

void stored_commit_write(struct buffer *out, const struct stored_commit *stored, bool with_state) {
    const struct log_mark *log = &stored->log;
    buffer_format(out,
                  "{\"offset\":%" PRId64 ",\"epoch\":%" PRId64 ",\"serial\":%" PRId64
                  ",\"owner\":\"%s\",\"log\":[%" PRId64 ",%" PRId64 ",%s],\"copy\":%" PRId64,
                  stored->offset, stored->epoch, stored->serial, stored->owner, log->offset, log->latest_ms,
                  log->is_complete ? "true" : "false", stored->copy_offset);
    if (with_state && stored->state) {
        buffer_append_text(out, ",\"state\":");
        json_text_append(out, stored->state);
    }
    buffer_format(out, ",\"v\":%d}", COMMIT_VERSION);
}

bool stored_commit_is_later(const struct stored_commit *stored, const struct stored_commit *than) {
    return stored->epoch != than->epoch ? stored->epoch > than->epoch : stored->serial > than->serial;
}

void stored_commit_name_owner(char owner[DIGEST_TEXT_SIZE], const char *member_id) {
    snprintf(owner, DIGEST_TEXT_SIZE, "%016" PRIx64, (uint64_t)XXH3_64bits(member_id, strlen(member_id)));
}

char *stored_commit_key(const char *topic, int32_t partition, int64_t epoch) {
    return memory_format("%s:%" PRId32 ":%" PRId64, topic, partition, epoch);
}

size_t stored_commit_key_stem(const char *key, size_t length) {
    const char *colon = memrchr(key, ':', length);
    return colon ? (size_t)(colon - key) : 0;
}

void stored_commit_free(struct stored_commit *stored) {
    json_decref(stored->state);
    stored->state = NULL;
}
