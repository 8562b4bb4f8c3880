/* The loop of a tool that answers each line of JSON on its input with one on its output. */
#pragma once

#include <jansson.h>

/* `answer` returns a new value. */
void json_lines_serve(json_t *(*answer)(json_t *request));
