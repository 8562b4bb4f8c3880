#include "tokenizer/decoder.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "tokenizer/byte_level.h"
#include "tokenizer/component.h"

static bool enter_stage(struct decoder *decoder, enum decoder_stage stage, struct error *error) {
    if (stage <= decoder->last_stage) {
        return error_set(error, ERROR_SETUP, "it is not supported at this place in a Sequence");
    }
    decoder->last_stage = stage;
    return true;
}

static bool read_replace(void *target, json_t *component, struct error *error) {
    struct decoder *decoder = target;
    return enter_stage(decoder, DECODER_REPLACE, error) &&
           component_unpack(component, error, "{s:{s:s}, s:s}", "pattern", "String", &decoder->replaced,
                            "content", &decoder->replacement) &&
           (decoder->replaced[0] != '\0' || error_set(error, ERROR_SETUP, "the pattern is empty"));
}

static bool read_metaspace(void *target, json_t *component, struct error *error) {
    struct decoder *decoder = target;
    struct metaspace metaspace;
    if (!metaspace_read(&metaspace, component, error)) {
        return false;
    }
    decoder->replaced = metaspace.replacement;
    decoder->replacement = " ";
    decoder->drops_replaced_in_first_token = metaspace.prepend != PREPEND_NEVER;
    return enter_stage(decoder, DECODER_REPLACE, error);
}

/* It does the work of all the stages up to Fuse. */
static bool read_byte_level(void *target, json_t *component, struct error *error) {
    (void)component;
    struct decoder *decoder = target;
    decoder->byte_level = true;
    return enter_stage(decoder, DECODER_REPLACE, error) && enter_stage(decoder, DECODER_FUSE, error);
}

static bool read_byte_fallback(void *target, json_t *component, struct error *error) {
    (void)component;
    struct decoder *decoder = target;
    decoder->byte_fallback = true;
    return enter_stage(decoder, DECODER_BYTES, error);
}

static bool read_fuse(void *decoder, json_t *component, struct error *error) {
    (void)component;
    return enter_stage(decoder, DECODER_FUSE, error);
}

static bool read_strip(void *target, json_t *component, struct error *error) {
    struct decoder *decoder = target;
    const char *content;
    int from_end;
    if (!component_unpack(component, error, "{s:s, s:i, s:i}", "content", &content, "start",
                          &decoder->strip_count, "stop", &from_end)) {
        return false;
    }
    if (decoder->last_stage != DECODER_FUSE || from_end != 0 || strlen(content) != 1) {
        return error_set(error, ERROR_SETUP, "it is supported only after Fuse, for ASCII at the start");
    }
    decoder->stripped = content[0];
    return enter_stage(decoder, DECODER_STRIP, error);
}

static const struct component_type TYPES[] = {
    {"ByteFallback", read_byte_fallback},
    {"ByteLevel", read_byte_level},
    {"Fuse", read_fuse},
    {"Metaspace", read_metaspace},
    {"Replace", read_replace},
    {"Strip", read_strip},
    {NULL},
};

bool decoder_read(struct decoder *decoder, json_t *settings, struct error *error) {
    static const struct component_family family = {"decoder", "decoders", TYPES};
    return component_read_all(decoder, settings, &family, error);
}

bool decoder_is_fallback_byte(const struct decoder *decoder, struct piece spelling) {
    const unsigned char *text = (const unsigned char *)spelling.text;
    return decoder->byte_fallback && spelling.length == strlen("<0x00>") && memcmp(text, "<0x", 3) == 0 &&
           isxdigit(text[3]) && isxdigit(text[4]) && text[5] == '>';
}

static void append_replacing(struct buffer *out, struct piece text, const char *replaced,
                             const char *replacement) {
    const char *found;
    while (replaced && (found = memmem(text.text, text.length, replaced, strlen(replaced)))) {
        buffer_append(out, text.text, found - text.text);
        buffer_append_text(out, replacement);
        text = piece_slice(text, found - text.text + strlen(replaced), text.length);
    }
    buffer_append(out, text.text, text.length);
}

void decoder_append(const struct decoder *decoder, struct buffer *out, struct piece spelling, bool is_first) {
    if (decoder->last_stage == DECODER_NONE && !is_first) {
        buffer_append_text(out, " ");
    }
    if (decoder->byte_level) {
        byte_level_read(out, spelling);
    } else if (decoder_is_fallback_byte(decoder, spelling)) {
        *buffer_extend(out, 1) = strtol(spelling.text + 1, NULL, 16);
    } else {
        bool drops = is_first && decoder->drops_replaced_in_first_token;
        append_replacing(out, spelling, decoder->replaced, drops ? "" : decoder->replacement);
    }
}
