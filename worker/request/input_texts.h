/* The request of a task with INPUT_TEXTS. */
#pragma once

#include "request/request.h"

/* Reads the texts and what goes with them. Any field that only generation has is an error. */
bool input_texts_read(struct request *request, const struct json_slice *values, struct error *error);
