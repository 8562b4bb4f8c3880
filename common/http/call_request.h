/* Turns a request's body into jobs, and begins its call. A large body is parsed off the loop. */
#pragma once

#include "http/call.h"

/* Answers the exchange, now or later. */
void call_request_read(struct calls *calls, const struct dialect *dialect, struct exchange *exchange);
