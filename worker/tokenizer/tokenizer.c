#include "tokenizer/tokenizer.h"

#include <string.h>

#include "base/memory.h"
#include "tokenizer/amend.h"
#include "tokenizer/pipeline.h"
#include "tokenizer/tiktoken.h"

struct loading {
    struct tokenizer *tokenizer;
    const struct checkpoint_source *source;
    bool has_pipeline; /* from tokenizer.json */
    bool has_ranks;    /* from tiktoken.model */
    struct tokenizer_config tokenizer_config;
    struct tokenizer_json tokenizer_json;
    struct error *error;
};

typedef bool tokenizer_json_reader(struct tokenizer_json *tokenizer_json, struct vocabulary *vocabulary,
                                   const struct buffer *text, struct error *error);

static bool name_file_in_error(const struct loading *loading, const char *name) {
    char *path = loading->source->ops->locate(loading->source, name);
    error_prefix(loading->error, "cannot use %s", path);
    free(path);
    return false;
}

static bool read_file(struct loading *loading, const char *name, tokenizer_json_reader *read) {
    struct buffer text = {0};
    bool ok = loading->source->ops->read_text(loading->source, name, &text, loading->error) &&
              (read(&loading->tokenizer_json, &loading->tokenizer->vocabulary, &text, loading->error) ||
               name_file_in_error(loading, name));
    buffer_free(&text);
    return ok;
}

static bool read_tokenizer_json(struct loading *loading) {
    if (!checkpoint_source_has_tokenizer(loading->source)) {
        bool has_pieces = loading->source->ops->has(loading->source, FILE_SENTENCEPIECE);
        return error_set(
            loading->error, ERROR_SETUP, "%s has no " FILE_TOKENIZER ": %s", loading->source->path,
            has_pieces ? FILE_SENTENCEPIECE_ADVICE
                       : "copy the model's own into it, or its " FILE_VOCABULARY " and " FILE_MERGES);
    }
    if (loading->has_pipeline) {
        return read_file(loading, FILE_TOKENIZER, tokenizer_json_read);
    }
    loading->has_ranks = loading->source->ops->has(loading->source, FILE_TIKTOKEN);
    if (loading->has_ranks) {
        return read_file(loading, FILE_TIKTOKEN, tiktoken_read);
    }
    return read_file(loading, FILE_VOCABULARY, tokenizer_json_read_vocabulary) &&
           read_file(loading, FILE_MERGES, tokenizer_json_read_merges);
}

static bool read_parts(struct loading *loading) {
    struct tokenizer *tokenizer = loading->tokenizer;
    struct vocabulary *vocabulary = &tokenizer->vocabulary;
    const struct tokenizer_config *tokenizer_config = &loading->tokenizer_config;
    struct error *error = loading->error;
    json_t *settings = tokenizer->settings = json_incref(loading->tokenizer_json.settings);
    if (loading->has_pipeline) {
        amend_pipeline(settings, tokenizer_config);
    } else if (!amend_supply_pipeline(settings, tokenizer_config, error)) {
        return false;
    }
    if (loading->has_ranks) {
        tiktoken_add_special(vocabulary, json_object_get(tokenizer_config->config, "added_tokens_decoder"));
    }
    return amend_added_tokens(settings, tokenizer_config, vocabulary, loading->source, error) &&
           normalizer_read(&tokenizer->normalizer, settings, error) &&
           added_tokens_read(&tokenizer->added, vocabulary, &tokenizer->normalizer, settings, error) &&
           bpe_read(&tokenizer->bpe, vocabulary, &loading->tokenizer_json, error) &&
           pretokenizer_read(&tokenizer->pretokenizer, settings, error) &&
           (loading->has_pipeline ||
            amend_supply_postprocessor(settings, tokenizer_config, vocabulary, error)) &&
           postprocessor_read(&tokenizer->postprocessor, vocabulary, settings, error) &&
           decoder_read(&tokenizer->decoder, settings, error);
}

struct tokenizer *tokenizer_load(const struct checkpoint_source *source, struct error *error) {
    struct tokenizer *tokenizer = memory_new(1, sizeof *tokenizer);
    struct loading loading = {tokenizer, source, source->ops->has(source, FILE_TOKENIZER), .error = error};
    bool ok = read_tokenizer_json(&loading) &&
              tokenizer_config_read(&loading.tokenizer_config, source, error) &&
              (read_parts(&loading) || name_file_in_error(&loading, loading.has_pipeline ? FILE_TOKENIZER
                                                                    : loading.has_ranks  ? FILE_TIKTOKEN
                                                                                         : FILE_VOCABULARY));
    tokenizer_json_free(&loading.tokenizer_json);
    tokenizer_config_free(&loading.tokenizer_config);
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
    added_tokens_free(&tokenizer->added);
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

bool tokenizer_is_special(const struct tokenizer *tokenizer, int32_t token) {
    return vocabulary_has(&tokenizer->vocabulary, token) && tokenizer->vocabulary.entries[token].is_special;
}
