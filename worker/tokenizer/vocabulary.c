#include "tokenizer/vocabulary.h"

#include "base/memory.h"

void vocabulary_respell(struct vocabulary *vocabulary, int32_t id, struct piece spelling) {
    vocabulary->entries[id].offset = vocabulary->spellings.length;
    vocabulary->entries[id].length = spelling.length;
    buffer_append(&vocabulary->spellings, spelling.text, spelling.length);
    vocabulary->longest = MAX(vocabulary->longest, spelling.length);
}

void vocabulary_add(struct vocabulary *vocabulary, int32_t id, struct piece spelling) {
    vocabulary->entries =
        memory_grow(vocabulary->entries, &vocabulary->capacity, id + 1, sizeof *vocabulary->entries);
    while (vocabulary->size <= (size_t)id) {
        vocabulary->entries[vocabulary->size++] = (struct vocabulary_entry){0};
    }
    vocabulary_respell(vocabulary, id, spelling);
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the value is a number, plus one so that it is not NULL */
    map_put(&vocabulary->ids, spelling.text, spelling.length, (void *)((intptr_t)id + 1));
}

int32_t vocabulary_find(const struct vocabulary *vocabulary, const char *spelling, size_t length) {
    return (int32_t)(intptr_t)map_get(&vocabulary->ids, spelling, length) - 1;
}

bool vocabulary_has(const struct vocabulary *vocabulary, int64_t id) {
    return id >= 0 && (size_t)id < vocabulary->size && vocabulary->entries[id].length > 0;
}

void vocabulary_free(struct vocabulary *vocabulary) {
    free(vocabulary->entries);
    buffer_free(&vocabulary->spellings);
    map_free(&vocabulary->ids, NULL);
}
