#include "producer-tools/models/model_list.h"

#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "client/timeouts.h"
#include "kafka/backlog.h"
#include "producer-tools/shared/console.h"
#include "producer-tools/shared/fleet_snapshot.h"
#include "producer-tools/shared/table.h"

static const struct column COLUMNS[] = {
    {"MODEL"}, {"STATE"}, {"WORKERS", true}, {"QUEUED", true}, {"WEIGHTS"}, {"ALIASES"}, {"DEFAULT"},
};

static json_t *aliases_of(const struct registry *registry, const struct registry_name *model) {
    json_t *aliases = json_array();
    for (size_t i = 0; i < registry->count; i++) {
        if (registry->names[i]->alias_of == model) {
            json_array_append_new(aliases, json_string(registry->names[i]->text));
        }
    }
    return aliases;
}

static json_t *adapters_of(const struct registry *registry, const struct registry_name *model) {
    json_t *adapters = json_object();
    for (size_t i = 0; i < registry->count; i++) {
        const struct registry_name *name = registry->names[i];
        if (name != model && registry_base(name) == model) {
            json_object_set_new(adapters, name->text,
                                json_pack("{sb so sb}", "retired", name->adapter_retired, "aliases",
                                          aliases_of(registry, name), "default",
                                          registry_follow(registry->default_name) == name));
        }
    }
    return adapters;
}

static void add_fleet_fields(json_t *entry, const json_t *snapshot, const char *model) {
    const json_t *fields = json_object_get(json_object_get(snapshot, "models"), model);
    json_t *weights = json_array();
    for (const char *at = fleet_snapshot_text(fields, "fingerprints"); *at; at += *at == ',') {
        size_t length = strcspn(at, ",");
        json_array_append_new(weights, json_stringn(at, length));
        at += length;
    }
    json_int_t workers = json_integer_value(json_object_get(fields, "workers"));
    json_object_set_new(entry, "workers", snapshot ? json_integer(workers) : json_null());
    json_object_set(entry, "weights", snapshot ? weights : json_null());
    json_decref(weights);
}

static json_t *describe(const struct registry *registry, const struct registry_name *model, bool is_served,
                        const struct backlog *backlog) {
    const char *state = is_served ? "served" : "down";
    /* With no worker, a job that had begun waits like any other. */
    json_int_t queued = backlog_total(backlog) - (is_served ? backlog->begun : 0);
    bool has_name = !registry_is_adapter(model);
    return json_pack("{ss sI so sb so}", "state", model->model_retired ? "retired" : state, "queued_jobs",
                     queued, "aliases", has_name ? aliases_of(registry, model) : json_array(), "default",
                     has_name && registry_follow(registry->default_name) == model, "adapters",
                     adapters_of(registry, model));
}

/* The brokers date a worker's heartbeats, and we cannot ask them the time, so its group is the better sign.
 */
static bool has_workers(const struct registry_name *model, rd_kafka_t *client, const char *namespace) {
    struct work_topics topics = work_topics_of(namespace, model->text);
    const struct rd_kafka_group_list *list = NULL;
    bool is_known = !rd_kafka_list_groups(client, topics.names[PRIORITY_INTERACTIVE], &list, SILENCE_MS) &&
                    list->group_cnt == 1 && !list->groups->err;
    bool is_served = is_known ? list->groups->member_cnt > 0 : registry_is_served(model, clock_unix_ms());
    if (list) {
        rd_kafka_group_list_destroy(list);
    }
    work_topics_free(&topics);
    return is_served;
}

static bool add_models(json_t *models, const struct registry *registry, rd_kafka_t *client,
                       struct group_readers *readers, const json_t *snapshot, struct error *error) {
    const char *namespace = readers->settings->namespace;
    for (size_t i = 0; i < registry->count; i++) {
        const struct registry_name *model = registry->names[i];
        struct backlog backlog = {0};
        if (!model->is_model) {
            continue;
        }
        if (!backlog_of_model(&backlog, client, readers, model->text, false, error)) {
            return false;
        }
        json_t *entry = describe(registry, model, has_workers(model, client, namespace), &backlog);
        add_fleet_fields(entry, snapshot, model->text);
        json_object_set_new(models, model->text, entry);
    }
    return true;
}

static void add_joined(struct table *table, const json_t *texts) {
    struct buffer joined = {0};
    for (size_t i = 0; i < json_array_size(texts); i++) {
        buffer_format(&joined, "%s%s", i > 0 ? "," : "", json_string_value(json_array_get(texts, i)));
    }
    table_add(table, "%s", joined.length > 0 ? joined.data : "-");
    buffer_free(&joined);
}

static void add_names(struct table *table, const json_t *entry) {
    add_joined(table, json_object_get(entry, "aliases"));
    table_add(table, "%s", json_is_true(json_object_get(entry, "default")) ? "yes" : "-");
}

/* Their workers, queue and weights are their model's. */
static void add_adapter_rows(struct table *table, json_t *adapters, const char *model) {
    const char *name;
    json_t *adapter;
    json_object_foreach (adapters, name, adapter) {
        table_add(table, "%s", name);
        table_add(table, "%sadapter of %s",
                  json_is_true(json_object_get(adapter, "retired")) ? "retired " : "", model);
        table_add(table, "-");
        table_add(table, "-");
        table_add(table, "-");
        add_names(table, adapter);
    }
}

static void print_table(struct console *console, json_t *models) {
    struct table table = table_begin(COLUMNS, COUNT_OF(COLUMNS));
    const char *name;
    json_t *model;
    json_object_foreach (models, name, model) {
        table_add(&table, "%s", name);
        table_add(&table, "%s", fleet_snapshot_text(model, "state"));
        if (json_is_null(json_object_get(model, "workers"))) {
            table_add(&table, "-");
        } else {
            table_add(&table, "%.0f", fleet_snapshot_number(model, "workers"));
        }
        table_add(&table, "%.0f", fleet_snapshot_number(model, "queued_jobs"));
        add_joined(&table, json_object_get(model, "weights"));
        add_names(&table, model);
        add_adapter_rows(&table, json_object_get(model, "adapters"), name);
    }
    struct buffer lines = {0};
    table_finish(&table, &lines, UNLIMITED);
    console_write(console, lines.data, lines.length);
    buffer_free(&lines);
}

static bool print(const struct registry *registry, json_t *models, int64_t unread, bool as_json,
                  struct error *error) {
    struct console console = console_open();
    if (as_json) {
        const char *usual = registry->default_name ? registry->default_name->text : NULL;
        json_t *list = json_pack("{sO ss? sI}", "models", models, "default", usual, "unread_requests",
                                 (json_int_t)unread);
        console_write_value(&console, list);
        json_decref(list);
        return console_flush(&console, error);
    }
    print_table(&console, models);
    console_make_way(&console);
    if (json_object_size(models) == 0) {
        console_note("no model is registered in this --namespace: a worker does that when it starts");
    }
    if (unread > 0) {
        console_note("jobs that no worker has sorted by model yet: %lld", (long long)unread);
    }
    return console_flush(&console, error);
}

bool model_list_print(const struct registry *registry, rd_kafka_t *client,
                      const struct common_settings *settings, bool as_json, struct error *error) {
    struct snapshot_source source;
    if (!fleet_snapshot_open(&source, settings, error)) {
        return false;
    }
    struct error problem;
    json_t *snapshot = fleet_snapshot_take(&source, &problem);
    fleet_snapshot_close(&source);
    if (!snapshot) {
        console_note("workers and weights are not shown: %s", problem.message);
    }
    struct group_readers readers = {.settings = &settings->kafka};
    json_t *models = json_object();
    int64_t unread;
    bool printed = add_models(models, registry, client, &readers, snapshot, error) &&
                   backlog_of_requests(&unread, client, &readers, error) &&
                   print(registry, models, unread, as_json, error);
    group_readers_free(&readers);
    json_decref(models);
    json_decref(snapshot);
    return printed;
}
