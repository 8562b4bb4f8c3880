#include "tests/support/byte_tokenizer.h"

#include <jansson.h>
#include <stdio.h>

#include "base/memory.h"
#include "hub/directory_source.h"
#include "tests/support/folder.h"

struct tokenizer *byte_tokenizer_new(void) {
    json_t *vocabulary = json_pack("{s:i}", "ab", BYTE_TOKENIZER_WORD);
    for (int byte = 0; byte < 256; byte++) {
        char spelling[8];
        snprintf(spelling, sizeof spelling, "<0x%02X>", byte);
        json_object_set_new(vocabulary, spelling, json_integer(byte));
    }
    json_t *document =
        json_pack("{s:{s:s, s:o, s:[], s:b}, s:[{s:i, s:s, s:b}], s:{s:s, s:[{s:s}, {s:s}]}}", "model",
                  "type", "BPE", "vocab", vocabulary, "merges", "byte_fallback", true, "added_tokens", "id",
                  BYTE_TOKENIZER_SPECIAL, "content", "[CALL]", "special", true, "decoder", "type", "Sequence",
                  "decoders", "type", "ByteFallback", "type", "Fuse");
    char *directory = folder_new();
    char *path = memory_format("%s/tokenizer.json", directory);
    json_dump_file(document, path, 0);
    struct error error;
    struct tokenizer *tokenizer = tokenizer_load(DIRECTORY_SOURCE(directory), &error);
    folder_remove(directory);
    free(path);
    json_decref(document);
    if (!tokenizer) {
        fprintf(stderr, "%s\n", error.message);
        abort();
    }
    return tokenizer;
}
