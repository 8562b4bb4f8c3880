/* heartbeat_driver URL WORKER MODEL WEIGHTS ROLE: a worker's heartbeat in Redis with no worker behind it.
 * WEIGHTS is the first byte of the fingerprint. It prints `settled` and `left`, and obeys each line of JSON
 * on standard input with `ok`:
 *
 *   {"status": {...}}           changes the status, and refreshes it
 *   {"store": [FIRST, COUNT]}   caches blocks, whose hashes are those numbers; "remove" evicts them
 *
 * At the end of its input it leaves. */
#include <endian.h>
#include <event2/buffer.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "fleet/heartbeat.h"

struct driver {
    struct event_base *loop;
    struct heartbeat *heartbeat;
    struct watch *input_watch;
    struct evbuffer *input;
    json_t *status;
};

static void say(const char *word) {
    puts(word);
    fflush(stdout);
}

static int64_t number(const struct driver *driver, const char *key) {
    return json_integer_value(json_object_get(driver->status, key));
}

static void read_status(void *context, struct worker_status *status) {
    const struct driver *driver = context;
    status->state = json_string_value(json_object_get(driver->status, "state"));
    status->jobs_done = number(driver, "jobs_done");
    status->jobs_failed = number(driver, "jobs_failed");
    status->queued_jobs = number(driver, "queued_jobs");
    status->queued_batch_jobs = number(driver, "queued_batch_jobs");
    status->oldest_queued_ms = number(driver, "oldest_queued_ms");
    status->engine = (struct engine_stats){
        .running_sequences = number(driver, "running_sequences"),
        .waiting_sequences = number(driver, "waiting_sequences"),
        .active_blocks = number(driver, "active_blocks"),
        .prompt_tokens = number(driver, "prompt_tokens"),
        .cached_tokens = number(driver, "cached_tokens"),
        .output_tokens = number(driver, "output_tokens"),
    };
}

static void on_first_attempt(void *context) {
    (void)context;
    say("settled");
}

static void on_left(void *context) {
    struct driver *driver = context;
    heartbeat_free(driver->heartbeat);
    say("left");
    event_base_loopbreak(driver->loop);
}

static void note_range(struct driver *driver, enum cache_event_kind kind, json_t *range) {
    json_int_t first = json_integer_value(json_array_get(range, 0));
    json_int_t count = json_integer_value(json_array_get(range, 1));
    for (json_int_t block = first; block < first + count; block++) {
        struct cache_event event = {.kind = kind, .changes_union = true};
        uint64_t hash = htobe64(block);
        memcpy(event.hash.bytes, &hash, sizeof hash);
        heartbeat_note_cache_events(driver->heartbeat, &event, 1);
    }
}

static void obey(struct driver *driver, const char *line) {
    json_t *order = json_loads(line, 0, NULL);
    note_range(driver, CACHE_BLOCK_STORED, json_object_get(order, "store"));
    note_range(driver, CACHE_BLOCK_REMOVED, json_object_get(order, "remove"));
    if (json_object_update(driver->status, json_object_get(order, "status")) == 0) {
        heartbeat_refresh(driver->heartbeat);
    }
    json_decref(order);
    say("ok");
}

static void on_input(void *context) {
    struct driver *driver = context;
    if (evbuffer_read(driver->input, STDIN_FILENO, -1) <= 0) {
        watch_free(driver->input_watch);
        heartbeat_leave(driver->heartbeat, on_left);
        return;
    }
    char *line;
    while ((line = evbuffer_readln(driver->input, NULL, EVBUFFER_EOL_LF))) {
        obey(driver, line);
        free(line);
    }
}

int main(int count, char **arguments) {
    if (count != 6) {
        fputs("usage: heartbeat_driver URL WORKER MODEL WEIGHTS ROLE\n", stderr);
        return 2;
    }
    struct driver driver = {
        .loop = event_base_new(),
        .input = evbuffer_new(),
        .status = json_pack("{s:s}", "state", "starting"),
    };
    struct model_info info = {
        .limits = {.spans = 64, .positions = 8192},
        .block_size = 16,
        .block_count = 1000,
        .fingerprint.bytes[0] = strtol(arguments[4], NULL, 16),
    };
    struct heartbeat_settings settings = {
        .url = arguments[1],
        .namespace = "llm",
        .worker = arguments[2],
        .model = arguments[3],
        .device = "cpu",
        .role = arguments[5],
        .info = &info,
        .context = &driver,
        .read_status = read_status,
        .on_first_attempt = on_first_attempt,
    };
    struct error error;
    driver.heartbeat = heartbeat_new(driver.loop, &settings, &error);
    if (!driver.heartbeat) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    driver.input_watch = watch_readable(driver.loop, STDIN_FILENO, on_input, &driver);
    event_base_dispatch(driver.loop);
    json_decref(driver.status);
    evbuffer_free(driver.input);
    event_base_free(driver.loop);
    return 0;
}
