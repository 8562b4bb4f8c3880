/* Changing bytes nearly always breaks JSON, and then only the JSON library is tested. So a part that is JSON
 * mostly has one of its values changed instead, and other text often has a whole word replaced. */
#include <ctype.h>
#include <jansson.h>

#include "base/file.h"
#include "tests/fuzz/harness.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);

enum {
    STRING_GROWTH_BYTES = 16
};

static const char ODD_VALUES[] =
    "[null, true, false, \"\", [], {}, 0, 1, -1, 2, 3, 8, 32, 255, 256, 4096, 65536, 16777216, 2147483647,"
    " 2147483648, -2147483649, 9223372036854775807, -9223372036854775808, 0.5, -0.0, 1e-300, 1e30, 1e308,"
    " \"\\u0000\", \"é\\ud83d\\ude00\"]";

struct mutation {
    unsigned seed;
    json_t *values; /* all that the part has, at any depth */
};

static size_t draw(struct mutation *mutation, size_t count) {
    return count > 0 ? rand_r(&mutation->seed) % count : 0;
}

static json_t *draw_from(struct mutation *mutation, const json_t *array) {
    return json_array_get(array, draw(mutation, json_array_size(array)));
}

static json_t *draw_known(struct mutation *mutation, bool is_word) {
    static json_t *odd_values;
    static json_t *dictionary;
    if (!dictionary) {
        struct error error;
        char *path = memory_format("%s/words.json", harness_folder());
        dictionary = file_read_json(path, &error);
        odd_values = json_loads(ODD_VALUES, JSON_ALLOW_NUL, NULL);
        assert(dictionary && odd_values);
        free(path);
    }
    return draw_from(mutation, is_word ? json_object_get(dictionary, "words") : odd_values);
}

static void gather(json_t *values, json_t *value) {
    json_array_append(values, value);
    const char *key;
    size_t index;
    json_t *item;
    json_object_foreach (value, key, item) {
        gather(values, item);
    }
    json_array_foreach (value, index, item) {
        gather(values, item);
    }
}

static json_t *changed_string(const json_t *string) {
    size_t length = json_string_length(string);
    struct buffer bytes = {0};
    buffer_append(&bytes, json_string_value(string), length);
    buffer_extend(&bytes, STRING_GROWTH_BYTES);
    json_t *changed = json_stringn(bytes.data, LLVMFuzzerMutate((uint8_t *)bytes.data, length, bytes.length));
    buffer_free(&bytes);
    return changed ? changed : json_string("");
}

/* `old` may be NULL. */
static json_t *new_value(struct mutation *mutation, json_t *old) {
    if (json_is_string(old) && draw(mutation, 2)) {
        return changed_string(old);
    }
    switch (draw(mutation, 7)) {
    case 0:
        return json_deep_copy(draw_known(mutation, true));
    case 1:
        return json_pack("[o]", new_value(mutation, NULL));
    case 2:
        return json_pack("{so}", json_string_value(draw_known(mutation, true)), new_value(mutation, NULL));
    case 3:
    case 4:
        return json_deep_copy(draw_from(mutation, mutation->values));
    default:
        return json_deep_copy(draw_known(mutation, false));
    }
}

static void change_array(struct mutation *mutation, json_t *array) {
    size_t index = draw(mutation, json_array_size(array));
    size_t action = draw(mutation, 4);
    if (action == 0) {
        json_array_remove(array, index);
    } else if (action == 1) {
        json_array_insert_new(array, index, new_value(mutation, NULL));
    } else {
        json_array_set_new(array, index, new_value(mutation, json_array_get(array, index)));
    }
}

static void change_object(struct mutation *mutation, json_t *object) {
    void *member = json_object_iter(object);
    for (size_t left = draw(mutation, json_object_size(object)); left > 0; left--) {
        member = json_object_iter_next(object, member);
    }
    size_t action = draw(mutation, 6);
    if (!member || action < 2) {
        json_object_set_new(object, json_string_value(draw_known(mutation, true)), new_value(mutation, NULL));
    } else if (action == 2) {
        json_object_del(object, json_object_iter_key(member));
    } else {
        json_object_iter_set_new(object, member, new_value(mutation, json_object_iter_value(member)));
    }
}

/* NULL unless the part is an array or an object. */
static char *changed_json(struct mutation *mutation, struct part part) {
    json_t *root = json_loadb(part.data, part.length, JSON_ALLOW_NUL, NULL);
    if (!root) {
        return NULL;
    }
    mutation->values = json_array();
    gather(mutation->values, root);
    json_t *container = NULL;
    while (!json_is_array(container) && !json_is_object(container)) {
        container = draw_from(mutation, mutation->values);
    }
    (json_is_array(container) ? change_array : change_object)(mutation, container);
    char *text = json_dumps(root, JSON_COMPACT);
    json_decref(mutation->values);
    json_decref(root);
    return text;
}

static bool is_in_word(char character) {
    return isalnum((unsigned char)character) || character == '_';
}

/* Narrows `place` to one word or number of it, and returns another. */
static char *changed_word(struct mutation *mutation, struct part *place) {
    size_t start = draw(mutation, place->length);
    size_t end = start;
    while (start > 0 && is_in_word(place->data[start - 1])) {
        start--;
    }
    while (end < place->length && is_in_word(place->data[end])) {
        end++;
    }
    *place = (struct part){place->data + start, end - start};
    if (draw(mutation, 2)) {
        return memory_copy_text(json_string_value(draw_known(mutation, true)));
    }
    return json_dumps(draw_known(mutation, false), JSON_ENCODE_ANY);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
    struct mutation mutation = {seed};
    struct part parts[MAX_PARTS];
    int part_count = harness_split(parts, MAX_PARTS, data, size);
    struct part place = parts[draw(&mutation, part_count)];
    char *text = draw(&mutation, 5) > 0 ? changed_json(&mutation, place) : NULL;
    if (!text && draw(&mutation, 2)) {
        text = changed_word(&mutation, &place);
    }
    size_t length = text ? strlen(text) : 0;
    if (!text || size - place.length + length > max_size) {
        free(text);
        return LLVMFuzzerMutate(data, size, max_size);
    }
    size_t start = place.data - (const char *)data;
    memmove(data + start + length, place.data + place.length, size - start - place.length);
    memcpy(data + start, text, length); /* NOLINT(bugprone-not-null-terminated-result) */
    free(text);
    return size - place.length + length;
}
