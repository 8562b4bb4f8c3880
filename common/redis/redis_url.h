/* redis://[[USER:]PASSWORD@]HOST[:PORT][/DATABASE], with an IPv6 host in brackets. With rediss:// it is over
 * TLS, and may end in a query that names files. */
#pragma once

#include "base/error.h"

struct redis_url {
    char *host;
    int port;
    int database;
    char *user;     /* or NULL */
    char *password; /* or NULL */
    char *address;  /* HOST:PORT, the only part that is safe to log */
    bool uses_tls;
    char *authorities_file; /* these three may be NULL */
    char *certificate_file;
    char *key_file;
};

/* An error quotes nothing of `text`, since any part of a malformed URL may be the password. */
bool redis_url_parse(struct redis_url *url, const char *text, struct error *error);

void redis_url_free(struct redis_url *url);
