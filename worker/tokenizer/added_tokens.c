#include "tokenizer/added_tokens.h"

#include <fnmatch.h>

#include "base/memory.h"
#include "tokenizer/component.h"
#include "tokenizer/unicode.h"

/* Templates mark turns, reasoning and tools with tokens of these shapes, which Qwen, DeepSeek and many
 * fine-tunes do not call special. */
static const char *const MARKER_PATTERNS[] = {
    "<|*>",        "<*|>",       "｜DSML｜", "<*think*>",   "<*:tool_call>", "<*arg_*>",  "<*function_call*>",
    "<*TOOLCALL>", "\\[*THINK]", "<｜*｜>",  "<*_of_turn>", "\\[INST]",      "\\[/INST]", "<tool*>",
    "</tool*>",    "\\[*TOOL*]", "\\[ARGS]", "\\[CALL_ID]",
};

/* The flags are ints because jansson unpacks into those. */
struct added_token {
    int32_t id;
    bool is_control;
    int is_special;
    int single_word; /* only where no letter or digit touches it */
    int strips_left; /* it consumes the white space on that side */
    int strips_right;
};

struct token_trie_node {
    uint32_t child;
    uint32_t sibling;
    char byte;
    struct added_token token; /* the one spelt by the path to here, unless its id is NO_TOKEN */
};

struct insertion {
    struct token_trie *set;
    struct added_token token;
    struct vocabulary *vocabulary;
};

static uint32_t find_sibling(const struct token_trie *set, uint32_t node, char byte) {
    while (node && set->nodes[node].byte != byte) {
        node = set->nodes[node].sibling;
    }
    return node;
}

static bool insert(void *context, struct piece spelling) {
    const struct insertion *insertion = context;
    struct token_trie *set = insertion->set;
    set->nodes =
        memory_grow(set->nodes, &set->capacity, set->count + spelling.length + 1, sizeof *set->nodes);
    uint32_t *children = &set->first_nodes[(uint8_t)spelling.text[0]];
    uint32_t node = 0;
    for (size_t i = 0; i < spelling.length; i++) {
        node = find_sibling(set, *children, spelling.text[i]);
        if (!node) {
            node = ++set->count;
            set->nodes[node] = (struct token_trie_node){
                .sibling = *children, .byte = spelling.text[i], .token.id = NO_TOKEN};
            *children = node;
        }
        children = &set->nodes[node].child;
    }
    set->nodes[node].token = insertion->token;
    return true;
}

/* Such a token is also decoded in its normal form, unless the model spells words with it. */
static bool insert_normalized(void *context, struct piece spelling) {
    const struct insertion *insertion = context;
    int32_t id = insertion->token.id;
    if (insertion->token.is_special || insertion->vocabulary->entries[id].outside_model) {
        vocabulary_respell(insertion->vocabulary, id, spelling);
    }
    return insert(context, spelling);
}

static bool is_marker(const char *spelling) {
    for (size_t i = 0; i < COUNT_OF(MARKER_PATTERNS); i++) {
        if (fnmatch(MARKER_PATTERNS[i], spelling, 0) == 0) {
            return true;
        }
    }
    return false;
}

/* The `tokenizers` library numbers added tokens itself, whatever ids the file gives; so models were trained
 * on these. */
static int32_t enter_in_vocabulary(struct vocabulary *vocabulary, struct piece spelling, bool is_special) {
    int32_t id = vocabulary_find(vocabulary, spelling.text, spelling.length);
    if (id == NO_TOKEN) {
        id = vocabulary->spelling_count;
        vocabulary_add(vocabulary, id, spelling);
        vocabulary->entries[id].outside_model = true;
    }
    vocabulary->entries[id].is_special = is_special;
    return id;
}

static bool read_token(struct added_tokens *added, struct vocabulary *vocabulary,
                       const struct normalizer *normalizer, json_t *entry, struct error *error) {
    struct added_token token = {0};
    struct piece spelling = {0};
    int normalized = false;
    if (!component_unpack(entry, error, "{s:s%, s?b, s?b, s?b, s?b, s?b}", "content", &spelling.text,
                          &spelling.length, "special", &token.is_special, "single_word", &token.single_word,
                          "lstrip", &token.strips_left, "rstrip", &token.strips_right, "normalized",
                          &normalized)) {
        return false;
    }
    if (spelling.length == 0) {
        return true;
    }
    token.id = enter_in_vocabulary(vocabulary, spelling, token.is_special);
    token.is_control = token.is_special || is_marker(spelling.text);
    vocabulary->entries[token.id].is_control = token.is_control;
    if (!normalized) {
        return insert(&(struct insertion){&added->raw, token}, spelling);
    }
    struct pattern_scratch *scratch = pattern_scratch_new(error);
    struct insertion insertion = {&added->normalized, token, vocabulary};
    bool ok =
        normalizer_run(normalizer, scratch, spelling, (struct piece_sink){insert_normalized, &insertion});
    pattern_scratch_free(scratch);
    return ok;
}

bool added_tokens_read(struct added_tokens *added, struct vocabulary *vocabulary,
                       const struct normalizer *normalizer, json_t *settings, struct error *error) {
    json_t *entries = json_object_get(settings, "added_tokens");
    for (size_t i = 0; i < json_array_size(entries); i++) {
        if (!read_token(added, vocabulary, normalizer, json_array_get(entries, i), error)) {
            return error_prefix(error, "added_tokens[%zu]", i);
        }
    }
    return true;
}

static bool is_space(int32_t character) {
    utf8proc_category_t category = unicode_traits(character) & UNICODE_CATEGORY;
    return (character >= '\t' && character <= '\r') || character == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

static bool is_word_character(int32_t character) {
    return unicode_traits(character) & UNICODE_IN_WORDS;
}

static bool stands_alone(struct piece piece, size_t start, size_t end) {
    return (start == 0 || !is_word_character(piece_previous(piece, &start))) &&
           (end == piece.length || !is_word_character(piece_next(piece, &end)));
}

static size_t skip_spaces_left(struct piece piece, size_t at, size_t limit) {
    for (size_t before = at; at > limit && is_space(piece_previous(piece, &before));) {
        at = before;
    }
    return at;
}

static size_t skip_spaces_right(struct piece piece, size_t at) {
    for (size_t after = at; at < piece.length && is_space(piece_next(piece, &after));) {
        at = after;
    }
    return at;
}

/* The longest token that may be read at `start`, or NULL. */
static const struct added_token *match_at(const struct token_trie *set, struct piece piece, size_t start,
                                          size_t *end) {
    const struct added_token *longest = NULL;
    bool from_user = false;
    uint32_t node = set->first_nodes[(uint8_t)piece.text[start]];
    for (size_t at = start; at < piece.length && (node = find_sibling(set, node, piece.text[at])); at++) {
        const struct added_token *token = &set->nodes[node].token;
        from_user = from_user || (piece.from_user && piece.from_user[at]);
        if (token->id != NO_TOKEN && !(token->is_control && from_user)) {
            longest = token;
            *end = at + 1;
        }
        node = set->nodes[node].child;
    }
    return longest;
}

bool added_tokens_split(const struct token_trie *set, struct piece piece, struct piece_sink sink,
                        bool (*take_token)(void *context, int32_t id)) {
    size_t done = 0;
    for (size_t start = 0, end; set->count > 0 && start < piece.length; start = end) {
        end = start + 1;
        const struct added_token *token = match_at(set, piece, start, &end);
        if (!token || (token->single_word && !stands_alone(piece, start, end))) {
            continue;
        }
        size_t text_end = token->strips_left ? skip_spaces_left(piece, start, done) : start;
        if ((done < text_end && !sink.take(sink.context, piece_slice(piece, done, text_end))) ||
            !take_token(sink.context, token->id)) {
            return false;
        }
        done = token->strips_right ? skip_spaces_right(piece, MAX(end, done)) : end;
    }
    return done == piece.length || sink.take(sink.context, piece_slice(piece, done, piece.length));
}

void added_tokens_free(struct added_tokens *added) {
    free(added->raw.nodes);
    free(added->normalized.nodes);
}
