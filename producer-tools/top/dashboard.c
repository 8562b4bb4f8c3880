#include "producer-tools/top/dashboard.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "producer-tools/shared/fleet_snapshot.h"
#include "producer-tools/shared/table.h"

enum {
    GAUGE_TEXT_WIDTH = 27,
    WORKER_GRAPH_WIDTH = 10,
    TABLE_FRAME_ROWS = 3,  /* a blank line, the titles, and the line about what is left out */
    HEIGHT_FOR_GAUGES = 16 /* below it the workers need the room */
};

static const struct {
    const char *title;
    bool is_percentage;
} GAUGES[GAUGE_COUNT] = {
    [GAUGE_OUTPUT] = {"Output tokens/s"},    [GAUGE_PROMPT] = {"Prompt tokens/s"},
    [GAUGE_HITS] = {"Cache hits now", true}, [GAUGE_KV] = {"KV blocks in use", true},
    [GAUGE_QUEUED] = {"Queued jobs"},
};

static const struct column MODEL_COLUMNS[] = {
    {"MODEL"}, {"WORKERS", true}, {"QUEUED", true}, {"OLDEST", true}, {"INTERACTIVE", true}, {"BATCH", true},
};

static const struct column WORKER_COLUMNS[] = {
    {"WORKER"},       {"STATE"},   {"RUNNING", true}, {"QUEUED", true},   {"KV", true},     {"HITS", true},
    {"OUT/S", true},  {"HISTORY"}, {"MODEL"},         {"PROMPT/S", true}, {"CACHED", true}, {"DONE", true},
    {"FAILED", true}, {"ROLE"},    {"UP", true},      {"DEVICE"},
};

static double sum(json_t *entries, const char *field) {
    double total = 0;
    const char *name;
    json_t *entry;
    json_object_foreach (entries, name, entry) {
        total += fleet_snapshot_number(entry, field);
    }
    return total;
}

static double percentage(double part, double whole) {
    return whole > 0 ? 100 * part / whole : NAN;
}

static json_t *section(const struct dashboard *dashboard, const char *name) {
    return json_object_get(dashboard->snapshot, name);
}

/* A prefill worker's prompts are counted by the workers that they were for. */
static double sum_prompts(json_t *workers, const char *field) {
    double total = 0;
    const char *id;
    json_t *worker;
    json_object_foreach (workers, id, worker) {
        total += strcmp(fleet_snapshot_text(worker, "role"), "prefill") == 0
                     ? 0
                     : fleet_snapshot_number(worker, field);
    }
    return total;
}

static void update_gauges(struct dashboard *dashboard) {
    json_t *workers = section(dashboard, "workers");
    json_t *models = section(dashboard, "models");
    double prompt = sum_prompts(workers, "prompt_tokens_per_s");
    double values[GAUGE_COUNT] = {
        [GAUGE_OUTPUT] = sum(workers, "output_tokens_per_s"),
        [GAUGE_PROMPT] = prompt,
        [GAUGE_HITS] = percentage(sum_prompts(workers, "cached_tokens_per_s"), prompt),
        [GAUGE_KV] = percentage(sum(workers, "kv_active_blocks"), sum(workers, "kv_total_blocks")),
        [GAUGE_QUEUED] = sum(models, "interactive") + sum(models, "batch"),
    };
    for (int gauge = 0; gauge < GAUGE_COUNT; gauge++) {
        sparkline_add(&dashboard->gauges[gauge], dashboard->snapshot ? values[gauge] : NAN);
    }
}

void dashboard_update(struct dashboard *dashboard, json_t *snapshot, const struct error *problem) {
    json_decref(dashboard->snapshot);
    dashboard->snapshot = snapshot;
    if (!snapshot) {
        dashboard->problem = *problem;
    }
    update_gauges(dashboard);

    struct map outputs = {0};
    const char *id;
    json_t *worker;
    json_object_foreach (section(dashboard, "workers"), id, worker) {
        struct sparkline *sparkline = map_remove(&dashboard->outputs, id, strlen(id));
        sparkline = sparkline ? sparkline : memory_new(1, sizeof *sparkline);
        sparkline_add(sparkline, fleet_snapshot_number(worker, "output_tokens_per_s"));
        map_put(&outputs, id, strlen(id), sparkline);
    }
    map_free(&dashboard->outputs, free);
    dashboard->outputs = outputs;
}

static void draw_gauge(const struct dashboard *dashboard, struct buffer *out, enum gauge gauge, int width) {
    const struct sparkline *sparkline = &dashboard->gauges[gauge];
    double latest = sparkline->values[sparkline->count - 1];
    char value[32] = "-";
    if (!isnan(latest)) {
        snprintf(value, sizeof value, "%.0f%s", latest, GAUGES[gauge].is_percentage ? "%" : "");
    }
    struct buffer graph = {0};
    if (dashboard->is_live) {
        sparkline_draw(&graph, sparkline, MIN(width - GAUGE_TEXT_WIDTH, sparkline->count),
                       GAUGES[gauge].is_percentage ? 100 : 0);
    }
    table_line(out, width, "%-16s %8s  %s", GAUGES[gauge].title, value, buffer_text(&graph));
    buffer_free(&graph);
}

static void draw_models(const struct dashboard *dashboard, struct buffer *out, int width, int rows) {
    struct table table = table_begin(MODEL_COLUMNS, COUNT_OF(MODEL_COLUMNS));
    int left = rows;
    const char *name;
    json_t *model;
    json_object_foreach (section(dashboard, "models"), name, model) {
        if (left-- <= 0) {
            continue;
        }
        table_add(&table, "%s", name);
        table_add(&table, "%.0f", fleet_snapshot_number(model, "workers"));
        table_add(&table, "%.0f",
                  fleet_snapshot_number(model, "interactive") + fleet_snapshot_number(model, "batch"));
        table_add_age(&table, fleet_snapshot_number(model, "oldest_age_s"));
        table_add(&table, "%.0f", fleet_snapshot_number(model, "interactive"));
        table_add(&table, "%.0f", fleet_snapshot_number(model, "batch"));
    }
    buffer_append_text(out, "\n");
    table_finish(&table, out, width);
    if (left < 0) {
        table_line(out, width, "and %d more; sluice models lists them", -left);
    }
}

static void add_worker(struct table *table, const struct dashboard *dashboard, const char *id,
                       const json_t *worker) {
    table_add(table, "%s", id);
    table_add(table, "%s", fleet_snapshot_text(worker, "state"));
    table_add(table, "%.0f/%.0f", fleet_snapshot_number(worker, "request_active_slots"),
              fleet_snapshot_number(worker, "request_total_slots"));
    table_add(table, "%.0f", fleet_snapshot_number(worker, "queued_jobs"));
    table_add(table, "%.0f%%", 100 * fleet_snapshot_number(worker, "gpu_cache_usage_perc"));
    table_add(table, "%.0f%%", 100 * fleet_snapshot_number(worker, "gpu_prefix_cache_hit_rate"));
    table_add(table, "%.0f", fleet_snapshot_number(worker, "output_tokens_per_s"));
    if (dashboard->is_live) {
        struct buffer graph = {0};
        sparkline_draw(&graph, map_get(&dashboard->outputs, id, strlen(id)), WORKER_GRAPH_WIDTH, 0);
        table_add(table, "%s", buffer_text(&graph));
        buffer_free(&graph);
    }
    table_add(table, "%s", fleet_snapshot_text(worker, "model"));
    static const char *const counts[] = {"prompt_tokens_per_s", "cached_blocks", "jobs_done", "jobs_failed"};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        table_add(table, "%.0f", fleet_snapshot_number(worker, counts[i]));
    }
    table_add(table, "%s", fleet_snapshot_text(worker, "role"));
    table_add_age(table, (double)clock_unix_ms() / 1000 - fleet_snapshot_number(worker, "started_at"));
    table_add(table, "%s", fleet_snapshot_text(worker, "device"));
}

static void draw_workers(struct dashboard *dashboard, struct buffer *out, int width, int rows) {
    struct column columns[COUNT_OF(WORKER_COLUMNS)];
    size_t column_count = 0;
    for (size_t i = 0; i < COUNT_OF(WORKER_COLUMNS); i++) {
        if (dashboard->is_live || strcmp(WORKER_COLUMNS[i].title, "HISTORY") != 0) {
            columns[column_count++] = WORKER_COLUMNS[i];
        }
    }
    struct table table = table_begin(columns, column_count);
    int count = (int)json_object_size(section(dashboard, "workers"));
    int first = dashboard->first_worker = MAX(MIN(dashboard->first_worker, count - rows), 0);
    int index = 0;
    const char *id;
    json_t *worker;
    json_object_foreach (section(dashboard, "workers"), id, worker) {
        if (index >= first && index < first + rows) {
            add_worker(&table, dashboard, id, worker);
        }
        index++;
    }
    buffer_append_text(out, "\n");
    table_finish(&table, out, width);
    if (count > rows) {
        table_line(out, width, "%d to %d of %d; the arrow keys scroll", first + 1, first + rows, count);
    }
}

static void draw_title(const struct dashboard *dashboard, struct buffer *out, int width) {
    json_t *workers = section(dashboard, "workers");
    int cut_off = 0;
    const char *id;
    json_t *worker;
    json_object_foreach (workers, id, worker) {
        cut_off += strcmp(fleet_snapshot_text(worker, "state"), "no-broker") == 0;
    }
    char trouble[48] = "";
    if (cut_off > 0) {
        snprintf(trouble, sizeof trouble, ", %d cannot reach Kafka", cut_off);
    }
    size_t count = json_object_size(workers);
    table_line(out, width, "%s: %zu worker%s%s, %.0f running%s", dashboard->namespace, count,
               count == 1 ? "" : "s", trouble, sum(workers, "request_active_slots"),
               dashboard->is_live ? "; q quits" : "");
}

void dashboard_draw(struct dashboard *dashboard, struct buffer *out, int width, int height) {
    int workers = (int)json_object_size(section(dashboard, "workers"));
    if (!dashboard->snapshot) {
        table_line(out, width, "%s", dashboard->problem.message);
    } else if (workers == 0) {
        table_line(out, width, "%s: no workers; they show here when run with this --redis and --namespace",
                   dashboard->namespace);
    } else {
        draw_title(dashboard, out, width);
    }
    int gauges = height >= HEIGHT_FOR_GAUGES ? GAUGE_COUNT : 0;
    for (int gauge = 0; gauge < gauges; gauge++) {
        draw_gauge(dashboard, out, gauge, width);
    }
    if (workers > 0) {
        int rows = MAX(height - 1 - gauges - 2 * TABLE_FRAME_ROWS, 2);
        int models = (int)json_object_size(section(dashboard, "models"));
        int model_rows = MIN(models, MAX(rows - workers, (rows + 2) / 3));
        draw_models(dashboard, out, width, model_rows);
        draw_workers(dashboard, out, width, rows - model_rows + (model_rows == models));
    }
}

void dashboard_free(struct dashboard *dashboard) {
    json_decref(dashboard->snapshot);
    map_free(&dashboard->outputs, free);
}
