/* Writing the registry's records. */
#include "base/memory.h"
#include "base/text.h"
#include "registry/registry.h"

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

/* Of an adapter's claims only the first, since the new records' times would not keep their order. */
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
