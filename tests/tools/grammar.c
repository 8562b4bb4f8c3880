/* grammar DIRECTORY: with that tokenizer, answers each line of JSON on standard input with a line of JSON.
 * A request has a "source", as grammar/grammar.h describes it, and any of:
 *
 *   "read": [[ID, ...], ...]   ->  "read": for each, whether masks allow all its tokens, and it may then end
 *   "walks": N, "seed": S      ->  "walks": N lists of tokens, drawn at random under the masks until they end
 *   "audit": true              every mask is compared with what a second matcher accepts, token by token
 *
 * A reply has "error", or "compile_us" and "mask_ns": what each token cost the engine, in CPU time.
 * It exits with 1 at a dead end, or if masks and accepting disagree. */
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/memory.h"
#include "base/wide_json.h"
#include "grammar/grammar.h"
#include "hub/directory_source.h"

enum {
    SPARE_LOGITS = 45,
    MAX_WALK = 3000
};

struct run {
    const struct tokenizer *tokenizer;
    int logit_count;
    uint32_t *allowed;
    struct tokens closers; /* tokens that tend to bring a text to its end */
    struct tokens bytes;   /* tokens of one byte */
    struct grammar *grammar;
    bool audits;
    unsigned short random[3];
    json_t *mask_ns;
};

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void require(bool condition, const char *complaint, int32_t token) {
    if (!condition) {
        fprintf(stderr, "%s (token %d)\n", complaint, token);
        exit(1);
    }
}

static bool allows(const struct run *run, int32_t token) {
    return run->allowed[token / 32] >> token % 32 & 1;
}

static void audit(const struct run *run, const struct tokens *so_far) {
    struct grammar_matcher *matcher = NULL;
    for (int32_t token = 0; token < (run->logit_count + 31) / 32 * 32; token++) {
        if (!matcher) {
            matcher = grammar_matcher_new(run->grammar);
            for (size_t i = 0; i < so_far->count; i++) {
                require(grammar_matcher_accept(matcher, so_far->ids[i]), "a replay failed", so_far->ids[i]);
            }
        }
        require(grammar_matcher_accept(matcher, token) == allows(run, token), "the mask is wrong", token);
        if (allows(run, token)) {
            grammar_matcher_free(matcher);
            matcher = NULL;
        }
    }
    grammar_matcher_free(matcher);
}

/* Returns whether any token is allowed. */
static bool fill(struct run *run, struct grammar_matcher *matcher, const struct tokens *so_far,
                 int64_t *spent_ns) {
    int64_t start_ns = now_ns();
    bool allows_any = grammar_matcher_fill(matcher, run->allowed);
    bool may_end = grammar_matcher_may_end(matcher);
    *spent_ns = now_ns() - start_ns;
    require(!grammar_matcher_has_overflowed(matcher), "the readings are too many", -1);
    require(allows_any || may_end, "a dead end", -1);
    require(!grammar_matcher_must_end(matcher) || !allows_any, "it must end, and yet goes on", -1);
    if (run->audits) {
        audit(run, so_far);
    }
    return allows_any;
}

static bool push(struct run *run, struct grammar_matcher *matcher, struct tokens *so_far, int32_t token,
                 int64_t spent_ns) {
    int64_t start_ns = now_ns();
    bool is_accepted = grammar_matcher_accept(matcher, token);
    json_array_append_new(run->mask_ns, json_integer(spent_ns + now_ns() - start_ns));
    require(is_accepted == allows(run, token), "the mask and accepting disagree", token);
    tokens_push(so_far, token);
    return is_accepted;
}

static bool reads(struct run *run, const json_t *ids) {
    struct grammar_matcher *matcher = grammar_matcher_new(run->grammar);
    struct tokens so_far = {0};
    bool ok = true;
    for (size_t i = 0; i < json_array_size(ids) && ok; i++) {
        int64_t spent_ns;
        fill(run, matcher, &so_far, &spent_ns);
        ok = push(run, matcher, &so_far, json_integer_value(json_array_get(ids, i)), spent_ns);
    }
    ok = ok && grammar_matcher_may_end(matcher);
    tokens_free(&so_far);
    grammar_matcher_free(matcher);
    return ok;
}

/* -1 if none is allowed. `among` may be NULL, for all. */
static int32_t draw_among(struct run *run, const struct tokens *among) {
    int32_t drawn = -1;
    if (among) {
        for (size_t i = 0, seen = 0; i < among->count; i++) {
            drawn = allows(run, among->ids[i]) && nrand48(run->random) % ++seen == 0 ? among->ids[i] : drawn;
        }
        return drawn;
    }
    drawn = nrand48(run->random) % run->logit_count;
    while (!allows(run, drawn)) {
        drawn = (drawn + 1) % run->logit_count;
    }
    return drawn;
}

/* Single bytes find the corners of the syntax, and closers get likelier as the text grows. */
static int32_t draw(struct run *run, size_t length) {
    int32_t token = -1;
    if ((size_t)nrand48(run->random) % 300 < 30 + MIN(length, 240)) {
        token = draw_among(run, &run->closers);
    }
    if (token < 0 && nrand48(run->random) % 2) {
        token = draw_among(run, &run->bytes);
    }
    return token < 0 ? draw_among(run, NULL) : token;
}

/* Null if it has not ended after MAX_WALK tokens. */
static json_t *walk(struct run *run) {
    struct grammar_matcher *matcher = grammar_matcher_new(run->grammar);
    struct tokens so_far = {0};
    int64_t spent_ns;
    while (so_far.count < MAX_WALK && fill(run, matcher, &so_far, &spent_ns) &&
           !(grammar_matcher_may_end(matcher) && nrand48(run->random) % 4 == 0)) {
        push(run, matcher, &so_far, draw(run, so_far.count), spent_ns);
    }
    json_t *ids = grammar_matcher_may_end(matcher) ? json_array() : json_null();
    for (size_t i = 0; i < so_far.count; i++) {
        json_array_append_new(ids, json_integer(so_far.ids[i]));
    }
    tokens_free(&so_far);
    grammar_matcher_free(matcher);
    return ids;
}

static json_t *answer(struct run *run, struct grammar_cache *cache, const json_t *request) {
    struct error error;
    int64_t start_ns = now_ns();
    run->grammar = grammar_compile(cache, json_object_get(request, "source"), &error);
    json_t *reply = json_pack("{s:I}", "compile_us", (json_int_t)(now_ns() - start_ns) / 1000);
    if (!run->grammar) {
        json_object_set_new(reply, "error", json_string(error.message));
        return reply;
    }
    run->audits = json_is_true(json_object_get(request, "audit"));
    run->mask_ns = json_array();
    run->random[0] = run->random[1] = run->random[2] = json_integer_value(json_object_get(request, "seed"));
    json_t *read = json_array();
    json_t *walks = json_array();
    size_t index;
    json_t *ids;
    json_array_foreach (json_object_get(request, "read"), index, ids) {
        json_array_append_new(read, json_boolean(reads(run, ids)));
    }
    for (json_int_t i = 0; i < json_integer_value(json_object_get(request, "walks")); i++) {
        json_array_append_new(walks, walk(run));
    }
    grammar_release(run->grammar);
    json_object_update_new(
        reply, json_pack("{s:o, s:o, s:o}", "read", read, "walks", walks, "mask_ns", run->mask_ns));
    return reply;
}

static void sort_tokens(struct run *run) {
    struct buffer bytes = {0};
    for (int32_t token = 0; token < run->logit_count; token++) {
        buffer_truncate(&bytes, 0);
        tokenizer_token_bytes(run->tokenizer, &bytes, token);
        if (bytes.length == 1) {
            tokens_push(&run->bytes, token);
        }
        if (bytes.length == 1 && bytes.data[0] && strchr("\"]}@.:", bytes.data[0])) {
            tokens_push(&run->closers, token);
        }
    }
    buffer_free(&bytes);
}

int main(int count, char **arguments) {
    struct error error = {.message = "usage: grammar DIRECTORY"};
    struct tokenizer *tokenizer = count == 2 ? tokenizer_load(DIRECTORY_SOURCE(arguments[1]), &error) : NULL;
    if (!tokenizer) {
        fprintf(stderr, "%s\n", error.message);
        return 2;
    }
    struct run run = {tokenizer, tokenizer_size(tokenizer) + SPARE_LOGITS};
    run.allowed = memory_new((run.logit_count + 31) / 32, sizeof *run.allowed);
    sort_tokens(&run);
    struct grammar_cache *cache = grammar_cache_new(tokenizer, run.logit_count);
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, stdin)) > 0;) {
        json_error_t complaint;
        json_t *request = wide_json_load(line, length, JSON_ALLOW_NUL, &complaint);
        require(request, complaint.text, -1);
        json_t *reply = answer(&run, cache, request);
        json_dumpf(reply, stdout, JSON_COMPACT);
        putchar('\n');
        json_decref(reply);
        json_decref(request);
    }
    free(line);
    grammar_cache_free(cache);
    tokens_free(&run.closers);
    tokens_free(&run.bytes);
    free(run.allowed);
    tokenizer_free(tokenizer);
    return 0;
}
