/* LocalAI asks for any JSON object by sending one fixed grammar, in GBNF. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Whether the text is that grammar, whatever its white space and comments. */
bool json_mode_is_grammar(const char *text, size_t length);
