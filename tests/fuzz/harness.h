/* What the fuzz targets share. A broken property aborts, which makes libFuzzer save the input. */
#pragma once

#include <assert.h>
#include <stdint.h>
#include <string.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/memory.h"
#include "tokenizer/tokenizer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* An input may have several parts, with this between them. */
#define PART_SEPARATOR "---\n"

enum {
    MAX_PARTS = 8
};

struct part {
    const char *data;
    size_t length;
};

/* Returns how many parts there are. The last takes all the rest, and those that are missing are empty. */
int harness_split(struct part *parts, int max_count, const uint8_t *data, size_t size);

/* The target's own folder, in which run.py has put its words, and a tiny checkpoint if it needs one. */
const char *harness_folder(void);

/* Writes a file there. An empty part removes it. */
void harness_put_file(const char *name, struct part content);

/* That checkpoint's. It has a token for each byte, and some longer ones. */
const struct tokenizer *harness_tokenizer(void);

void harness_check_text(const char *text, size_t length);

/* A refusal has this code, and says something. */
void harness_check_error(const struct error *error, enum error_code code);

void harness_check_same(const struct buffer *left, const struct buffer *right);
