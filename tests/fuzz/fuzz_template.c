/* The first part is a template. The second, if it is a JSON object, replaces the usual variables. */
#include <sanitizer/asan_interface.h>

#include "template/interpreter.h"
#include "tests/fuzz/harness.h"

/* A sandbox starts with all but this much spent, so that its limits are met quickly and often. */
enum {
    STEPS = 20000,
    MEMORY_MIB = 4,
    GUARD_BYTES = 8,
};

static const char USUAL_VARIABLES[] =
    "{\"messages\": [{\"role\": \"system\", \"content\": \"é\"}, {\"role\": \"user\", \"content\": \" "
    "a\\n\"}],"
    " \"n\": [3, 1, 2], \"d\": {\"b\": 1, \"a\": [null, 0.5]}, \"s\": \" Straße <ǅ> 😀\\u0000 \"}";

/* The linker sends the interpreter's allocations here, so that ASan sees the end of each in the arena. */
/* NOLINTBEGIN(bugprone-reserved-identifier) */
void *__real_sandbox_allocate(struct sandbox *sandbox, size_t size);

void *__wrap_sandbox_allocate(struct sandbox *sandbox, size_t size) {
    size_t guarded_size = roundup(size, GUARD_BYTES) + GUARD_BYTES;
    char *memory = __real_sandbox_allocate(sandbox, guarded_size);
    ASAN_POISON_MEMORY_REGION(memory + size, guarded_size - size);
    return memory;
}

void *__wrap_sandbox_copy(struct sandbox *sandbox, const void *data, size_t size) {
    void *copy = __wrap_sandbox_allocate(sandbox, size);
    return size > 0 ? memcpy(copy, data, size) : copy;
}
/* NOLINTEND(bugprone-reserved-identifier) */

struct rendering {
    struct part source;
    json_t *variables;
};

static void render(struct sandbox *sandbox, void *context) {
    const struct rendering *rendering = context;
    const struct node *root = ast_parse(sandbox, rendering->source.data, rendering->source.length);
    struct scope *scope = scope_new(sandbox, NULL);
    scope->variables = *value_from_json(sandbox, rendering->variables, true).table;
    struct string prompt = evaluate(sandbox, scope, root).string;
    harness_check_text(prompt.bytes, prompt.length);
    assert(!prompt.from_user || !__asan_region_is_poisoned((void *)prompt.from_user, prompt.length));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static json_t *usual;
    if (!usual) {
        usual = json_loads(USUAL_VARIABLES, JSON_ALLOW_NUL, NULL);
    }
    struct part parts[2];
    harness_split(parts, COUNT_OF(parts), data, size);
    json_t *given = json_loadb(parts[1].data, parts[1].length, JSON_ALLOW_NUL, NULL);
    char *source = memory_copy(parts[0].data, parts[0].length);
    struct rendering rendering = {{source, parts[0].length}, json_is_object(given) ? given : usual};
    struct sandbox sandbox = {
        .steps = TEMPLATE_MAX_STEPS - STEPS,
        .memory_bytes = (size_t)(TEMPLATE_MAX_MEMORY_MIB - MEMORY_MIB) << 20,
    };
    struct error error;
    if (!sandbox_try(&sandbox, render, &rendering, &error)) {
        harness_check_error(&error, ERROR_INVALID_REQUEST);
    }
    sandbox_free(&sandbox);
    free(source);
    json_decref(given);
    return 0;
}
