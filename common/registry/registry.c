#include "registry/registry.h"

#include <openssl/crypto.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

enum {
    MAX_LISTED_BYTES = 400, /* of an error's message */
    MAX_PARTITIONS = 1 << 16
};

static void free_partitions(struct registry_partitions *partitions) {
    for (size_t i = 0; i < partitions->count; i++) {
        free(partitions->adapters[i]);
    }
    free(partitions->adapters);
}

void registry_free(struct registry *registry) {
    for (size_t i = 0; i < registry->count; i++) {
        free(registry->names[i]->text);
        free(registry->names[i]->claims);
        for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
            free_partitions(&registry->names[i]->partitions[priority]);
        }
    }
    map_free(&registry->by_text, free);
    map_free(&registry->profiles, free);
    free(registry->names);
    *registry = (struct registry){0};
}

const struct registry_name *registry_find(const struct registry *registry, const char *text) {
    return map_get(&registry->by_text, text, strlen(text));
}

/* NULL for NULL. */
static struct registry_name *find_or_add(struct registry *registry, const char *text) {
    struct registry_name *name = text ? map_get(&registry->by_text, text, strlen(text)) : NULL;
    if (name || !text) {
        return name;
    }
    name = memory_new(1, sizeof *name);
    name->text = memory_copy_text(text);
    map_put(&registry->by_text, text, strlen(text), name);
    registry->names = memory_grow(registry->names, &registry->capacity, registry->count + 1,
                                  sizeof(struct registry_name *));
    size_t place = registry->count++;
    for (; place > 0 && strcmp(registry->names[place - 1]->text, text) > 0; place--) {
        registry->names[place] = registry->names[place - 1];
    }
    registry->names[place] = name;
    return name;
}

static const char *text_of(const json_t *record, const char *member) {
    return json_string_value(json_object_get(record, member));
}

static void take_fleet_key(struct registry *registry, const char *hex) {
    size_t size = 0;
    if (!registry->has_fleet_key) {
        registry->has_fleet_key =
            OPENSSL_hexstr2buf_ex(registry->fleet_key.bytes, DIGEST_BYTES, &size, hex, '\0') &&
            size == DIGEST_BYTES;
    }
}

void registry_profile_digest(char digest[DIGEST_TEXT_SIZE], const char *profile) {
    struct digester *digester = digester_new();
    digester_add(digester, profile, strlen(profile));
    struct digest whole = digester_finish(digester);
    digest_format(digest, &whole);
    digester_free(digester);
}

const char *registry_find_profile(const struct registry *registry, const char *digest) {
    return map_get(&registry->profiles, digest, strlen(digest));
}

static void take_profile(struct registry *registry, const char *profile) {
    char digest[DIGEST_TEXT_SIZE];
    registry_profile_digest(digest, profile);
    if (!registry_find_profile(registry, digest)) {
        map_put(&registry->profiles, digest, strlen(digest), memory_copy_text(profile));
    }
}

/* Orders by the records' contents, not their offsets: compaction can change which of two keys comes first. */
static bool precedes(const struct registry_claim *one, const struct registry_claim *other) {
    if (one->model->model_retired != other->model->model_retired) {
        return other->model->model_retired;
    }
    return one->made_ms != other->made_ms ? one->made_ms < other->made_ms
                                          : strcmp(one->model->text, other->model->text) < 0;
}

static void settle_claims(struct registry_name *name) {
    const struct registry_claim *first = NULL;
    for (size_t i = 0; i < name->claim_count; i++) {
        if (!first || precedes(&name->claims[i], first)) {
            first = &name->claims[i];
        }
    }
    name->adapter_of = first ? first->model : NULL;
}

static void take_claim(struct registry *registry, const char *adapter, const char *model, int64_t made_ms) {
    struct registry_name *name = find_or_add(registry, adapter);
    struct registry_claim claim = {find_or_add(registry, model), made_ms};
    if (!claim.model) {
        return;
    }
    size_t place = 0;
    while (place < name->claim_count && name->claims[place].model != claim.model) {
        place++;
    }
    if (place == name->claim_count) {
        name->claims = memory_grow(name->claims, &name->claim_capacity, ++name->claim_count, sizeof claim);
    }
    name->claims[place] = claim;
    settle_claims(name);
}

static void take_partition(struct registry *registry, const json_t *record) {
    json_int_t partition = json_integer_value(json_object_get(record, "partition"));
    json_int_t priority = json_integer_value(json_object_get(record, "priority"));
    struct registry_name *model = find_or_add(registry, text_of(record, "of"));
    if (!model || partition < 0 || partition >= MAX_PARTITIONS || priority < 0 ||
        priority >= PRIORITY_COUNT) {
        return;
    }
    struct registry_partitions *partitions = &model->partitions[priority];
    partitions->adapters =
        memory_grow(partitions->adapters, &partitions->capacity, partition + 1, sizeof(char *));
    while (partitions->count <= (size_t)partition) {
        partitions->adapters[partitions->count++] = NULL;
    }
    free(partitions->adapters[partition]);
    partitions->adapters[partition] = memory_copy_text(text_of(record, "adapters"));
}

const char *registry_partition_adapters(const struct registry_name *model, enum priority priority,
                                        int32_t partition) {
    const struct registry_partitions *partitions = &model->partitions[priority];
    const char *adapters = (size_t)partition < partitions->count ? partitions->adapters[partition] : NULL;
    return adapters ? adapters : "";
}

bool registry_partition_has(const struct registry_name *model, enum priority priority, int32_t partition,
                            const char *adapter) {
    for (const char *at = registry_partition_adapters(model, priority, partition); *at; at += *at == ',') {
        size_t length = strcspn(at, ",");
        if (strncmp(at, adapter, length) == 0 && !adapter[length]) {
            return true;
        }
        at += length;
    }
    return false;
}

bool registry_any_partition_has(const struct registry_name *model, enum priority priority,
                                const char *adapter) {
    bool has = false;
    for (size_t i = 0; i < model->partitions[priority].count && !has; i++) {
        has = registry_partition_has(model, priority, (int32_t)i, adapter);
    }
    return has;
}

enum stored_status registry_apply(struct registry *registry, const char *value, size_t length,
                                  int64_t timestamp_ms) {
    json_t *record;
    enum stored_status status = stored_read(&record, value, length);
    if (text_of(record, "model")) {
        struct registry_name *name = find_or_add(registry, text_of(record, "model"));
        name->is_model = true;
        name->in_doubt = json_is_true(json_object_get(record, "in_doubt"));
        const json_t *heard_ms = json_object_get(record, "heard_ms");
        name->heard_ms = heard_ms ? MAX(MIN(json_integer_value(heard_ms), timestamp_ms), 0) : timestamp_ms;
    } else if (text_of(record, "alias")) {
        struct registry_name *name = find_or_add(registry, text_of(record, "alias"));
        name->alias_of = find_or_add(registry, text_of(record, "of"));
    } else if (text_of(record, "adapter")) {
        take_claim(registry, text_of(record, "adapter"), text_of(record, "of"), timestamp_ms);
    } else if (text_of(record, "retirement")) {
        struct registry_name *name = find_or_add(registry, text_of(record, "retirement"));
        name->model_retired = json_is_true(json_object_get(record, "retired"));
        for (size_t i = 0; i < registry->count; i++) {
            settle_claims(registry->names[i]);
        }
    } else if (text_of(record, "adapter_retirement")) {
        struct registry_name *name = find_or_add(registry, text_of(record, "adapter_retirement"));
        name->adapter_retired = json_is_true(json_object_get(record, "retired"));
    } else if (text_of(record, "fleet_key")) {
        take_fleet_key(registry, text_of(record, "fleet_key"));
    } else if (json_object_get(record, "partition")) {
        take_partition(registry, record);
    } else if (text_of(record, "profile")) {
        take_profile(registry, text_of(record, "profile"));
    } else if (json_object_get(record, "default")) {
        registry->default_name = find_or_add(registry, text_of(record, "default"));
    }
    json_decref(record);
    return status;
}

bool registry_is_served(const struct registry_name *name, int64_t now_ms) {
    return name->is_model &&
           name->heard_ms > now_ms - (name->in_doubt ? REGISTRY_DOUBT_MS : REGISTRY_LEASE_MS);
}

bool registry_is_adapter(const struct registry_name *name) {
    return name->adapter_of && (!name->is_model || name->model_retired);
}

const struct registry_name *registry_base(const struct registry_name *name) {
    const struct registry_name *base = name && registry_is_adapter(name) ? name->adapter_of : name;
    return base && base->is_model ? base : NULL;
}

bool registry_is_retired(const struct registry_name *name) {
    return registry_is_adapter(name) ? name->adapter_retired || name->adapter_of->model_retired
                                     : name->model_retired;
}

const struct registry_name *registry_follow(const struct registry_name *name) {
    const struct registry_name *target = name && name->alias_of ? name->alias_of : name;
    return registry_base(target) && !registry_is_retired(target) ? target : NULL;
}

/* Counts the models that a job which names none could mean, and gives the last. */
static size_t count_served(const struct registry *registry, const struct registry_name **last,
                           int64_t now_ms) {
    size_t count = 0;
    for (size_t i = 0; i < registry->count; i++) {
        const struct registry_name *name = registry->names[i];
        if (registry_follow(name) == name && !name->model_retired && registry_is_served(name, now_ms)) {
            *last = name;
            count++;
        }
    }
    return count;
}

const struct registry_name *registry_resolve(const struct registry *registry, const char *model,
                                             int64_t now_ms) {
    if (model || registry->default_name) {
        return registry_follow(model ? registry_find(registry, model) : registry->default_name);
    }
    const struct registry_name *only = NULL;
    return count_served(registry, &only, now_ms) == 1 ? only : NULL;
}

static void list_usable(struct buffer *out, const struct registry *registry) {
    size_t left_out = 0;
    for (size_t i = 0; i < registry->count; i++) {
        const struct registry_name *name = registry->names[i];
        if (!registry_follow(name)) {
            continue;
        }
        if (out->length + strlen(name->text) > MAX_LISTED_BYTES) {
            left_out++;
        } else {
            buffer_format(out, "%s\"%s\"", out->length > 0 ? ", " : "the models are ", name->text);
        }
    }
    if (left_out > 0) {
        buffer_format(out, " and %zu more", left_out);
    }
    if (out->length == 0) {
        buffer_append_text(out, "there is no other model");
    }
}

void registry_explain_missing(const struct registry *registry, const char *model, int64_t now_ms,
                              struct error *error) {
    const struct registry_name *name = model ? registry_find(registry, model) : registry->default_name;
    struct buffer usable = {0};
    list_usable(&usable, registry);
    if (name && registry_is_retired(name->alias_of ? name->alias_of : name)) {
        error_set(error, ERROR_MODEL_NOT_FOUND, "model \"%.200s\" has been retired; %s", name->text,
                  usable.data);
    } else if (model) {
        error_set(error, ERROR_MODEL_NOT_FOUND, "model \"%.200s\" is not served; %s", model, usable.data);
    } else {
        error_set(error, ERROR_MODEL_NOT_FOUND, "model is required while there is no default and %s; %s",
                  count_served(registry, &name, now_ms) > 1 ? "several are served" : "none is served",
                  usable.data);
    }
    buffer_free(&usable);
}

/* ---- Writing records ---- */

static struct registry_record new_record(const char *kind, const char *subject, json_t *value) {
    struct registry_record record = {.key = memory_format("%s:%s", kind, subject)};
    stored_write(&record.value, value);
    return record;
}

struct registry_record registry_record_model(const char *model, bool in_doubt) {
    return new_record("model", model, json_pack("{ss sb}", "model", model, "in_doubt", in_doubt));
}

struct registry_record registry_record_adapter(const char *adapter, const char *model) {
    char *subject = memory_format("%s,%s", adapter, model); /* no adapter's name has a comma */
    struct registry_record record =
        new_record("adapter", subject, json_pack("{ss ss}", "adapter", adapter, "of", model));
    free(subject);
    return record;
}

struct registry_record registry_record_fleet_key(const char *worker, const struct digest *key) {
    char hex[2 * DIGEST_BYTES + 1];
    text_hex(hex, key->bytes, DIGEST_BYTES);
    return new_record("fleet-key", worker, json_pack("{ss}", "fleet_key", hex));
}

struct registry_record registry_record_default(const char *name) {
    return new_record("default", "", json_pack("{ss?}", "default", name));
}

struct registry_record registry_record_alias(const char *name, const char *model) {
    return new_record("alias", name, json_pack("{ss ss?}", "alias", name, "of", model));
}

struct registry_record registry_record_retired(const char *model, bool retired) {
    return new_record("retirement", model, json_pack("{ss sb}", "retirement", model, "retired", retired));
}

struct registry_record registry_record_adapter_retired(const char *adapter, bool retired) {
    return new_record("adapter-retirement", adapter,
                      json_pack("{ss sb}", "adapter_retirement", adapter, "retired", retired));
}

struct registry_record registry_record_profile(const char *profile) {
    char digest[DIGEST_TEXT_SIZE];
    registry_profile_digest(digest, profile);
    return new_record("profile", digest, json_pack("{ss}", "profile", profile));
}

struct registry_record registry_record_partition(const char *model, enum priority priority, int32_t partition,
                                                 const char *adapters) {
    char *subject = memory_format("%d,%d,%s", priority, partition, model);
    struct registry_record record = new_record("partition", subject,
                                               json_pack("{si si ss ss}", "partition", partition, "priority",
                                                         priority, "of", model, "adapters", adapters));
    free(subject);
    return record;
}

void registry_record_free(struct registry_record *record) {
    free(record->key);
    buffer_free(&record->value);
}

struct sender {
    void (*send)(void *context, struct registry_record record);
    void *context;
};

static void restate_profile(void *context, const void *digest, size_t size, void *profile) {
    (void)digest;
    (void)size;
    const struct sender *sender = context;
    sender->send(sender->context, registry_record_profile(profile));
}

static void restate_partitions(const struct sender *sender, const struct registry_name *model) {
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
        for (int32_t i = 0; i < (int32_t)model->partitions[priority].count; i++) {
            const char *adapters = registry_partition_adapters(model, priority, i);
            if (adapters[0]) {
                sender->send(sender->context, registry_record_partition(model->text, priority, i, adapters));
            }
        }
    }
}

/* Writes only an adapter's winning claim, since the new records' timestamps would not keep the claims'
 * order. */
static void restate_name(const struct sender *sender, const struct registry_name *name) {
    if (name->model_retired) {
        sender->send(sender->context, registry_record_retired(name->text, true));
    }
    if (name->adapter_retired) {
        sender->send(sender->context, registry_record_adapter_retired(name->text, true));
    }
    if (name->is_model) {
        /* Keeps the old time: with the record's own, a model that is down would seem served for a moment. */
        json_t *value = json_pack("{ss sb sI}", "model", name->text, "in_doubt", true, "heard_ms",
                                  (json_int_t)name->heard_ms);
        sender->send(sender->context, new_record("model", name->text, value));
    }
    if (name->adapter_of) {
        sender->send(sender->context, registry_record_adapter(name->text, name->adapter_of->text));
    }
    if (name->alias_of) {
        sender->send(sender->context, registry_record_alias(name->text, name->alias_of->text));
    }
    restate_partitions(sender, name);
}

void registry_restate(const struct registry *registry, const char *worker,
                      void (*send)(void *context, struct registry_record record), void *context) {
    struct sender sender = {send, context};
    if (registry->has_fleet_key) {
        send(context, registry_record_fleet_key(worker, &registry->fleet_key));
    }
    map_each(&registry->profiles, restate_profile, &sender);
    for (size_t i = 0; i < registry->count; i++) {
        restate_name(&sender, registry->names[i]);
    }
    if (registry->default_name) {
        send(context, registry_record_default(registry->default_name->text));
    }
}
