/* TLS to Redis, through OpenSSL itself, since hiredis has none before 1.0. */
#pragma once

#include <openssl/ssl.h>

#include "redis/redis_url.h"

/* Parses a URL, and reads the files that it names. `*context` is NULL for plain text; otherwise it trusts the
 * URL's authorities, or else the system's. On success the caller frees both. */
bool redis_tls_read_url(struct redis_url *url, SSL_CTX **context, const char *text, struct error *error);

/* For one connection. It accepts only a certificate with the URL's host. */
SSL *redis_tls_session(SSL_CTX *context, const struct redis_url *url);

/* Returns false, and says why a session failed. `code` is OpenSSL's, or 0. */
bool redis_tls_explain(const SSL *session, unsigned long code, struct error *error);
