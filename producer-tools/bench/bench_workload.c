#include "producer-tools/bench/bench_workload.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/tokens.h"
#include "producer-tools/shared/job_line.h"
#include "protocol/json_text.h"

enum {
    DEFAULT_REQUESTS = 64,
    MAX_WORKLOAD_TOKENS = 100000000,
    MAX_POOL_TOKENS = 1 << 22,
};

struct range {
    long low;
    long high;
};

struct generator {
    unsigned short random[3];
    struct range prompt;
    struct range output;
    struct tokens pool;
    long prefix_count;
    long prefix_length;
    struct tokens prefixes; /* one after the other */
};

static long integer_option(const struct options *options, const char *name) {
    return (long)json_integer_value(options_value(options, name));
}

/* Reads N or LOW-HIGH, and moves `text` past it. */
static bool read_range(struct range *range, const char **text) {
    char *end;
    range->low = strtol(*text, &end, 10);
    bool has_digits = end != *text;
    range->high = *end == '-' ? strtol(end + 1, &end, 10) : range->low;
    *text = end;
    return has_digits && range->low >= 0 && range->low <= range->high && range->high <= INT32_MAX;
}

static bool read_lengths(struct range *range, const struct options *options, const char *name,
                         struct error *error) {
    const char *text = json_string_value(options_value(options, name));
    return (read_range(range, &text) && !*text && range->low > 0) ||
           error_set(error, ERROR_SETUP, "--%s must be a length or a range of them, as in 128 or 64-384",
                     name);
}

static bool read_pool(struct tokens *pool, const char *text, struct error *error) {
    do {
        struct range range;
        if (!read_range(&range, &text) || (*text && *text != ',') ||
            pool->count + (size_t)(range.high - range.low) >= MAX_POOL_TOKENS) {
            return error_set(error, ERROR_SETUP, "--token-ids must be at most %d ids, as in 5,9,1000-9999",
                             MAX_POOL_TOKENS);
        }
        for (long id = range.low; id <= range.high; id++) {
            tokens_push(pool, (int32_t)id);
        }
    } while (*text++);
    return true;
}

static long sample(struct generator *generator, struct range range) {
    return range.low + (long)(erand48(generator->random) * (double)(range.high - range.low + 1));
}

static void sample_tokens(struct tokens *out, struct generator *generator, long count) {
    assert(generator->pool.ids);
    for (long i = 0; i < count; i++) {
        tokens_push(
            out, generator->pool.ids[sample(generator, (struct range){0, (long)generator->pool.count - 1})]);
    }
}

static struct request *add_request(struct workload *workload) {
    workload->requests =
        memory_grow(workload->requests, &workload->capacity, workload->count + 1, sizeof(struct request));
    workload->requests[workload->count] = (struct request){0};
    return &workload->requests[workload->count++];
}

static void add_sampled_request(struct workload *workload, struct generator *generator) {
    struct tokens prompt = {0};
    if (generator->prefixes.ids) {
        long start = (long)workload->count % generator->prefix_count * generator->prefix_length;
        tokens_append(&prompt, generator->prefixes.ids + start, (size_t)generator->prefix_length);
    }
    sample_tokens(&prompt, generator, sample(generator, generator->prompt));
    struct buffer *members = &add_request(workload)->members;
    buffer_append_text(members, ",\"prompt\":");
    json_text_append_tokens(members, prompt.ids, prompt.count);
    buffer_format(members, ",\"max_tokens\":%ld,\"temperature\":0,\"ignore_eos\":true",
                  sample(generator, generator->output));
    job_line_append_members(members, &(struct json_slice){0}, workload->overrides);
    tokens_free(&prompt);
}

static bool sample_requests(struct workload *workload, const struct options *options, long count,
                            struct error *error) {
    long seed = options_value(options, "seed") ? integer_option(options, "seed") : clock_unix_us();
    struct generator generator = {
        .random = {1, (unsigned short)seed, (unsigned short)(seed >> 16)},
        .prefix_count = MIN(integer_option(options, "prefixes"), count),
        .prefix_length = integer_option(options, "prefix-tokens"),
    };
    bool usable = read_lengths(&generator.prompt, options, "prompt-tokens", error) &&
                  read_lengths(&generator.output, options, "output-tokens", error) &&
                  read_pool(&generator.pool, json_string_value(options_value(options, "token-ids")), error);
    if (usable && count * (generator.prompt.high + generator.prefix_length) > MAX_WORKLOAD_TOKENS) {
        usable =
            error_set(error, ERROR_SETUP, "the prompts may have at most %d tokens in all: lower --requests",
                      MAX_WORKLOAD_TOKENS);
    }
    if (usable) {
        sample_tokens(&generator.prefixes, &generator, generator.prefix_count * generator.prefix_length);
        for (long i = 0; i < count; i++) {
            add_sampled_request(workload, &generator);
        }
    }
    tokens_free(&generator.pool);
    tokens_free(&generator.prefixes);
    return usable;
}

static bool read_requests(struct workload *workload, const char *path, size_t limit, struct error *error) {
    struct lines lines;
    bool usable = lines_open(&lines, path, error);
    while (usable && workload->count < limit && lines_next_filled(&lines)) {
        struct json_slice job;
        usable = job_line_scan(&job, &lines, error) ||
                 error_prefix(error, "%s: line %" PRId64, path, lines.number);
        if (usable) {
            struct request *request = add_request(workload);
            request->is_chat = job_line_is_chat(&job);
            job_line_append_members(&request->members, &job, workload->overrides);
        }
    }
    lines_close(&lines);
    return usable && (workload->count > 0 || error_set(error, ERROR_SETUP, "%s has no jobs", path));
}

bool workload_fill(struct workload *workload, const struct options *options, struct error *error) {
    const char *path = json_string_value(options_value(options, "jobs"));
    long count = integer_option(options, "requests");
    return path ? read_requests(workload, path, count ? (size_t)count : SIZE_MAX, error)
                : sample_requests(workload, options, count ? count : DEFAULT_REQUESTS, error);
}

void workload_free(struct workload *workload) {
    for (size_t i = 0; i < workload->count; i++) {
        buffer_free(&workload->requests[i].members);
    }
    free(workload->requests);
    json_decref(workload->overrides);
}
