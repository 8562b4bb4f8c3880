/* The replies that workers could not write to the mailslot: errors, on the tokens topic. Nearly all of that
 * topic is other programs' streams, so it is read in few large fetches, and a stray may take a second. */
#pragma once

#include "producer-tools/gateway/mailslot.h"

struct strays;

/* Blocks until it knows where the tokens topic ends. Every later record of it goes to `on_record`. */
struct strays *strays_new(const struct kafka_link *link, mailslot_handler *on_record, void *context,
                          struct error *error);

/* Takes NULL. */
void strays_free(struct strays *strays);
