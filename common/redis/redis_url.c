#include "redis/redis_url.h"

#include <ctype.h>
#include <stdint.h>
#include <string.h>

#include "base/memory.h"

enum {
    DEFAULT_PORT = 6379,
    MAX_DATABASE = INT32_MAX
};

static const char SCHEME[] = "redis://";
static const char TLS_SCHEME[] = "rediss://";

/* Leaves `*out` NULL for an empty text. */
static bool read_percent_encoded(char **out, const char *text, const char *end, struct error *error) {
    if (text == end) {
        return true;
    }
    *out = memory_new(end - text + 1, 1);
    for (char *next = *out; text < end; next++) {
        if (*text != '%') {
            *next = *text++;
            continue;
        }
        if (isxdigit((unsigned char)text[1]) && isxdigit((unsigned char)text[2])) {
            *next = strtol((char[]){text[1], text[2], '\0'}, NULL, 16);
        }
        if (*next == '\0') {
            return error_set(error, ERROR_SETUP, "write a %% in the user, the password or a path as %%25");
        }
        text += strlen("%25");
    }
    return true;
}

static bool read_credentials(struct redis_url *url, const char **at, struct error *error) {
    const char *start = *at;
    const char *end = strrchr(start, '@');
    if (!end) {
        return true;
    }
    *at = end + 1;
    const char *colon = memchr(start, ':', end - start);
    return read_percent_encoded(&url->user, start, colon ? colon : start, error) &&
           read_percent_encoded(&url->password, colon ? colon + 1 : start, end, error);
}

static bool read_host(struct redis_url *url, const char **at, struct error *error) {
    bool bracketed = **at == '[';
    const char *start = *at + bracketed;
    size_t length = strcspn(start, bracketed ? "]" : ":/?# ");
    if (length == 0 || (bracketed && start[length] != ']')) {
        return error_set(error, ERROR_SETUP, "it has no host (an IPv6 address goes in brackets)");
    }
    url->host = memory_copy(start, length);
    *at = start + length + bracketed;
    return true;
}

static bool read_number(int *out, const char **at, long least, long most) {
    if (!isdigit((unsigned char)**at)) {
        return false;
    }
    char *end;
    long number = strtol(*at, &end, 10);
    *out = number;
    *at = end;
    return number >= least && number <= most;
}

/* The names are redis-py's. */
static bool read_tls_files(struct redis_url *url, const char *at, struct error *error) {
    const struct {
        const char *name;
        char **path;
    } files[] = {{"ssl_ca_certs=", &url->authorities_file},
                 {"ssl_certfile=", &url->certificate_file},
                 {"ssl_keyfile=", &url->key_file}};
    while (*at++) {
        const char *end = at + strcspn(at, "&");
        size_t i = 0;
        while (i < COUNT_OF(files) && strncmp(at, files[i].name, strlen(files[i].name)) != 0) {
            i++;
        }
        if (i == COUNT_OF(files) || *files[i].path) {
            return error_set(error, ERROR_SETUP,
                             "its query may give ssl_ca_certs, ssl_certfile and ssl_keyfile, each once");
        }
        if (!read_percent_encoded(files[i].path, at + strlen(files[i].name), end, error)) {
            return false;
        }
        at = end;
    }
    return true;
}

static bool read_port_and_database(struct redis_url *url, const char *at, struct error *error) {
    if (*at == ':') {
        at++;
        if (!read_number(&url->port, &at, 1, UINT16_MAX)) {
            return error_set(error, ERROR_SETUP, "the port must be a number from 1 to %d", UINT16_MAX);
        }
    }
    if (*at == '/') {
        at++;
        if (*at != '\0' && *at != '?' && !read_number(&url->database, &at, 0, MAX_DATABASE)) {
            return error_set(error, ERROR_SETUP, "the database must be a number");
        }
    }
    if (*at == '?' && url->uses_tls) {
        return read_tls_files(url, at, error);
    }
    return *at == '\0' || error_set(error, ERROR_SETUP, "only a port and a database may follow the host");
}

static bool read_url(struct redis_url *url, const char *text, struct error *error) {
    url->uses_tls = strncasecmp(text, TLS_SCHEME, strlen(TLS_SCHEME)) == 0;
    if (!url->uses_tls && strncasecmp(text, SCHEME, strlen(SCHEME)) != 0) {
        return error_set(error, ERROR_SETUP, "it must begin with %s, or with %s for TLS", SCHEME, TLS_SCHEME);
    }
    const char *at = text + strlen(url->uses_tls ? TLS_SCHEME : SCHEME);
    return read_credentials(url, &at, error) && read_host(url, &at, error) &&
           read_port_and_database(url, at, error);
}

bool redis_url_parse(struct redis_url *url, const char *text, struct error *error) {
    *url = (struct redis_url){.port = DEFAULT_PORT};
    if (!read_url(url, text, error)) {
        redis_url_free(url);
        return error_prefix(error, "--redis takes redis://[USER:PASSWORD@]HOST:PORT[/DB]");
    }
    url->address = memory_format(strchr(url->host, ':') ? "[%s]:%d" : "%s:%d", url->host, url->port);
    return true;
}

void redis_url_free(struct redis_url *url) {
    free(url->host);
    free(url->user);
    free(url->password);
    free(url->address);
    free(url->authorities_file);
    free(url->certificate_file);
    free(url->key_file);
    *url = (struct redis_url){0};
}
