/* Each line of input is a checkpoint's folder. Each line of output is a JSON object: "error", or else
 * "tensors", with the type, the shape and the bytes in hex of each. */
#include <jansson.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/text.h"
#include "hub/directory_source.h"
#include "model/shards.h"

static json_t *describe(const struct stored_tensor *tensor) {
    json_t *shape = json_array();
    for (int axis = 0; axis < tensor->rank; axis++) {
        json_array_append_new(shape, json_integer(tensor->shape[axis]));
    }
    /* A tensor stays readable after its release. */
    stored_release(tensor);
    char *hex = memory_new(2 * tensor->size + 1, 1);
    text_hex(hex, tensor->data, tensor->size);
    json_t *description = json_pack("[s, o, s]", stored_type_name(tensor->type), shape, hex);
    free(hex);
    return description;
}

static json_t *answer(const char *directory) {
    struct error error;
    struct shards *shards = shards_open(DIRECTORY_SOURCE(directory), &error);
    if (!shards) {
        return json_pack("{s:s}", "error", error.message);
    }
    json_t *tensors = json_object();
    for (const char *name = shards_left_over(shards); name; name = shards_left_over(shards)) {
        json_object_set_new(tensors, name, describe(shards_take(shards, name)));
    }
    shards_close(shards);
    return json_pack("{s:o}", "tensors", tensors);
}

int main(void) {
    char directory[4096];
    while (scanf(" %4095[^\n]", directory) == 1) {
        json_t *reply = answer(directory);
        json_dumpf(reply, stdout, JSON_COMPACT);
        putchar('\n');
        fflush(stdout);
        json_decref(reply);
    }
    return 0;
}
