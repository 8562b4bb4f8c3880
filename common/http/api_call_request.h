/* Turns a request's body into jobs, and begins its call. A large body is parsed off the loop. */
#pragma once

#include "http/api_call.h"

/* Answers the exchange, now or later. */
void api_call_request_read(struct calls *calls, const struct endpoint *endpoint, struct exchange *exchange);
