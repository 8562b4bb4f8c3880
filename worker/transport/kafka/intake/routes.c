#include "transport/kafka/intake/routes.h"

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

void routes_free(struct routes *routes) {
    for (int i = 0; i < routes->topic_count; i++) {
        free(routes->topics[i]);
        free(routes->adapters[i]);
    }
    routes->topic_count = 0;
    routes->count = 0;
    routes->written_bytes = 0;
}

void routes_restart(struct routes *routes, int64_t offset) {
    routes->first_counter += routes->count;
    routes->first_offset = offset;
    routes_free(routes);
}

static bool is_listed_at(const struct routes *routes, int index, const struct destination *to) {
    const char *adapter = routes->adapters[index];
    return strcmp(routes->topics[index], to->topic) == 0 &&
           (adapter && to->adapter ? strcmp(adapter, to->adapter) == 0 : adapter == to->adapter);
}

static size_t listing_bytes(const struct destination *to) {
    return strlen(to->topic) + TOPIC_PUNCTUATION_BYTES +
           (to->adapter ? strlen(to->adapter) * ESCAPED_BYTE_SIZE + ADAPTER_PUNCTUATION_BYTES : 0);
}

static int topic_index(const struct routes *routes, const struct destination *to) {
    int index = 0;
    while (index < routes->topic_count && !is_listed_at(routes, index, to)) {
        index++;
    }
    return index;
}

bool routes_add(struct routes *routes, int64_t offset, struct destination destination) {
    int64_t index = offset - routes->first_offset;
    int topic = topic_index(routes, &destination);
    if (index >= MAX_ROUTES_OFFSETS || topic == MAX_ROUTES_TOPICS) {
        return false;
    }
    /* Below NARROW_PARTITIONS an entry has at most five digits. */
    size_t bytes = (index - routes->count) * ENTRY_BYTES +
                   (destination.partition < NARROW_PARTITIONS ? ENTRY_BYTES + 2 : WIDE_ENTRY_BYTES) +
                   (topic == routes->topic_count ? listing_bytes(&destination) : 0);
    if (routes->written_bytes + bytes > MAX_PLAN_BYTES) {
        return false;
    }
    routes->written_bytes += bytes;
    if (topic == routes->topic_count) {
        routes->adapters[topic] = memory_copy_text(destination.adapter);
        routes->topics[routes->topic_count++] = memory_copy_text(destination.topic);
    }
    while (routes->count < index) {
        routes->destinations[routes->count++] = (struct destination){0};
    }
    destination.topic = routes->topics[topic];
    destination.adapter = routes->adapters[topic];
    routes->destinations[routes->count++] = destination;
    return true;
}

bool routes_has(const struct routes *routes, int64_t offset) {
    int64_t index = offset - routes->first_offset;
    return index >= 0 && index < routes->count && routes->destinations[index].topic;
}

json_t *routes_write(const struct routes *routes) {
    json_t *topics = json_array();
    for (int i = 0; i < routes->topic_count; i++) {
        json_array_append_new(topics, routes->adapters[i]
                                          ? json_pack("[ss]", routes->topics[i], routes->adapters[i])
                                          : json_string(routes->topics[i]));
    }
    json_t *entries = json_array();
    for (int i = 0; i < routes->count; i++) {
        const struct destination *to = &routes->destinations[i];
        json_int_t entry = NO_REQUEST;
        if (to->topic) {
            json_int_t place = (json_int_t)to->partition * routes->topic_count + topic_index(routes, to);
            entry = place * 2 + to->unknown_model;
        }
        json_array_append_new(entries, json_integer(entry));
    }
    return json_pack("{sI sI so so}", "sender", (json_int_t)routes->sender, "counter",
                     (json_int_t)routes->first_counter, "topics", topics, "to", entries);
}

static bool read_entries(struct routes *routes, const json_t *topics, const json_t *entries) {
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
        if (!destination.topic || !routes_add(routes, routes->first_offset + (int64_t)i, destination)) {
            return false;
        }
    }
    return true;
}

/* In format version 1, the sender is the partition. */
bool routes_read(struct routes *routes, const json_t *state, int32_t partition, int64_t offset) {
    routes->first_offset = offset;
    routes->sender = partition;
    json_t *topics;
    json_t *entries;
    bool is_whole = !json_unpack((json_t *)state, "{s?I sI so so}", "sender", &routes->sender, "counter",
                                 &routes->first_counter, "topics", &topics, "to", &entries) &&
                    stored_is_count(routes->first_counter) && read_entries(routes, topics, entries);
    if (!is_whole) {
        routes_free(routes);
        routes->sender = forward_new_sender();
        routes->first_counter = 1;
    }
    return is_whole;
}
