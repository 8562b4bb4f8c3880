#include "tokenizer/tokenizer.h"

#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "tokenizer/parts.h"

static bool read_parts(struct tokenizer *tokenizer, const struct buffer *text, struct error *error) {
    struct document document = {0};
    struct vocabulary *vocabulary = &tokenizer->vocabulary;
    bool ok = document_read(&document, vocabulary, text, error) &&
              normalizer_read(&tokenizer->normalizer, document.settings, error) &&
              added_read(&tokenizer->added, vocabulary, &tokenizer->normalizer, document.settings, error) &&
              bpe_read(&tokenizer->bpe, vocabulary, &document, error) &&
              pretokenizer_read(&tokenizer->pretokenizer, document.settings, error) &&
              postprocessor_read(&tokenizer->postprocessor, vocabulary, document.settings, error) &&
              decoder_read(&tokenizer->decoder, document.settings, error);
    tokenizer->settings = json_incref(document.settings);
    document_free(&document);
    return ok;
}

struct tokenizer *tokenizer_load(const char *directory, struct error *error) {
    struct tokenizer *tokenizer = memory_new(1, sizeof *tokenizer);
    char *path = memory_format("%s/tokenizer.json", directory);
    struct buffer text = {0};
    bool ok = file_read_text(&text, path, error) &&
              (read_parts(tokenizer, &text, error) || error_prefix(error, "cannot use %s", path));
    buffer_free(&text);
    free(path);
    if (!ok) {
        tokenizer_free(tokenizer);
        return NULL;
    }
    return tokenizer;
}

void tokenizer_free(struct tokenizer *tokenizer) {
    if (!tokenizer) {
        return;
    }
    postprocessor_free(&tokenizer->postprocessor);
    bpe_free(&tokenizer->bpe);
    pretokenizer_free(&tokenizer->pretokenizer);
    normalizer_free(&tokenizer->normalizer);
    added_free(&tokenizer->added);
    vocabulary_free(&tokenizer->vocabulary);
    json_decref(tokenizer->settings);
    free(tokenizer);
}

int tokenizer_size(const struct tokenizer *tokenizer) {
    return tokenizer->vocabulary.size;
}

struct digest tokenizer_fingerprint(const struct tokenizer *tokenizer) {
    struct digester *digester = digester_new();
    char *settings = json_dumps(tokenizer->settings, JSON_COMPACT | JSON_SORT_KEYS);
    digester_add_field(digester, "settings", settings, strlen(settings));
    free(settings);

    const struct merges *merges = &tokenizer->bpe.merges;
    digester_add_field(digester, "merges", merges->sorted, merges->count * sizeof *merges->sorted);
    for (size_t id = 0; id < tokenizer->vocabulary.size; id++) {
        struct piece spelling = vocabulary_spelling(&tokenizer->vocabulary, id);
        digester_add_field(digester, "token", spelling.text, spelling.length);
    }
    struct digest digest = digester_finish(digester);
    digester_free(digester);
    return digest;
}

int32_t tokenizer_find(const struct tokenizer *tokenizer, const char *spelling) {
    return vocabulary_find(&tokenizer->vocabulary, spelling, strlen(spelling));
}

void tokenizer_token_bytes(const struct tokenizer *tokenizer, struct buffer *out, int32_t token) {
    if (vocabulary_has(&tokenizer->vocabulary, token)) {
        decoder_append(&tokenizer->decoder, out, vocabulary_spelling(&tokenizer->vocabulary, token), false);
    }
}
