#include "transport/kafka/intake/forward_plan.h"

#include <string.h>

#include "base/memory.h"
#include "kafka/forward_header.h"

/* The stored form has one number for each offset: -1 for none, and otherwise
 * (partition * topics + topic) * 2 + unknown_model. A topic is its name, or [name, adapter]. */
enum {
    NO_REQUEST = -1,
    MAX_PLAN_BYTES = 3872, /* so that it fits a commit, as a rule */
    TOPIC_PUNCTUATION_BYTES = 3,
    ADAPTER_PUNCTUATION_BYTES = 5,
    ESCAPED_BYTE_SIZE = 3, /* the most, in printable text */
    ENTRY_BYTES = 4,
    WIDE_ENTRY_BYTES = 14
};
enum {
    NARROW_PARTITIONS = 256
};

void forward_plan_free(struct forward_plan *plan) {
    for (int i = 0; i < plan->topic_count; i++) {
        free(plan->topics[i]);
        free(plan->adapters[i]);
    }
    plan->topic_count = 0;
    plan->count = 0;
    plan->written_bytes = 0;
}

void forward_plan_restart(struct forward_plan *plan, int64_t offset) {
    plan->first_counter += plan->count;
    plan->first_offset = offset;
    forward_plan_free(plan);
}

static bool is_listed_at(const struct forward_plan *plan, int index, const struct destination *to) {
    const char *adapter = plan->adapters[index];
    return strcmp(plan->topics[index], to->topic) == 0 &&
           (adapter && to->adapter ? strcmp(adapter, to->adapter) == 0 : adapter == to->adapter);
}

static size_t listing_bytes(const struct destination *to) {
    return strlen(to->topic) + TOPIC_PUNCTUATION_BYTES +
           (to->adapter ? strlen(to->adapter) * ESCAPED_BYTE_SIZE + ADAPTER_PUNCTUATION_BYTES : 0);
}

static int topic_index(const struct forward_plan *plan, const struct destination *to) {
    int index = 0;
    while (index < plan->topic_count && !is_listed_at(plan, index, to)) {
        index++;
    }
    return index;
}

bool forward_plan_add(struct forward_plan *plan, int64_t offset, struct destination destination) {
    int64_t index = offset - plan->first_offset;
    int topic = topic_index(plan, &destination);
    if (index >= MAX_PLAN_OFFSETS || topic == MAX_PLAN_TOPICS) {
        return false;
    }
    /* Below NARROW_PARTITIONS an entry has at most five digits. */
    size_t bytes = (index - plan->count) * ENTRY_BYTES +
                   (destination.partition < NARROW_PARTITIONS ? ENTRY_BYTES + 2 : WIDE_ENTRY_BYTES) +
                   (topic == plan->topic_count ? listing_bytes(&destination) : 0);
    if (plan->written_bytes + bytes > MAX_PLAN_BYTES) {
        return false;
    }
    plan->written_bytes += bytes;
    if (topic == plan->topic_count) {
        plan->adapters[topic] = memory_copy_text(destination.adapter);
        plan->topics[plan->topic_count++] = memory_copy_text(destination.topic);
    }
    while (plan->count < index) {
        plan->destinations[plan->count++] = (struct destination){0};
    }
    destination.topic = plan->topics[topic];
    destination.adapter = plan->adapters[topic];
    plan->destinations[plan->count++] = destination;
    return true;
}

bool forward_plan_has(const struct forward_plan *plan, int64_t offset) {
    int64_t index = offset - plan->first_offset;
    return index >= 0 && index < plan->count && plan->destinations[index].topic;
}

json_t *forward_plan_write(const struct forward_plan *plan) {
    json_t *topics = json_array();
    for (int i = 0; i < plan->topic_count; i++) {
        json_array_append_new(topics, plan->adapters[i]
                                          ? json_pack("[ss]", plan->topics[i], plan->adapters[i])
                                          : json_string(plan->topics[i]));
    }
    json_t *entries = json_array();
    for (int i = 0; i < plan->count; i++) {
        const struct destination *to = &plan->destinations[i];
        json_int_t entry = NO_REQUEST;
        if (to->topic) {
            json_int_t place = (json_int_t)to->partition * plan->topic_count + topic_index(plan, to);
            entry = place * 2 + to->unknown_model;
        }
        json_array_append_new(entries, json_integer(entry));
    }
    return json_pack("{sI sI so so}", "sender", (json_int_t)plan->sender, "counter",
                     (json_int_t)plan->first_counter, "topics", topics, "to", entries);
}

static bool read_entries(struct forward_plan *plan, const json_t *topics, const json_t *entries) {
    json_int_t topic_count = (json_int_t)json_array_size(topics);
    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_int_t entry = json_integer_value(json_array_get(entries, i));
        if (entry == NO_REQUEST) {
            continue;
        }
        if (entry < 0 || topic_count == 0 || entry / 2 / topic_count > INT32_MAX) {
            return false;
        }
        const json_t *listing = json_array_get(topics, entry / 2 % topic_count);
        struct destination destination = {
            .topic = json_string_value(json_is_array(listing) ? json_array_get(listing, 0) : listing),
            .partition = (int32_t)(entry / 2 / topic_count),
            .unknown_model = entry % 2,
            .adapter = json_string_value(json_array_get(listing, 1)),
        };
        if (!destination.topic || !forward_plan_add(plan, plan->first_offset + (int64_t)i, destination)) {
            return false;
        }
    }
    return true;
}

/* In format version 1, the sender is the partition. */
bool forward_plan_read(struct forward_plan *plan, const json_t *state, int32_t partition, int64_t offset) {
    plan->first_offset = offset;
    plan->sender = partition;
    json_t *topics;
    json_t *entries;
    bool is_whole = !json_unpack((json_t *)state, "{s?I sI so so}", "sender", &plan->sender, "counter",
                                 &plan->first_counter, "topics", &topics, "to", &entries) &&
                    stored_is_count(plan->first_counter) && read_entries(plan, topics, entries);
    if (!is_whole) {
        forward_plan_free(plan);
        plan->sender = forward_new_sender();
        plan->first_counter = 1;
    }
    return is_whole;
}
