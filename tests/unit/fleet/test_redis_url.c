#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "base/memory.h"
#include "redis/redis_url.h"

static const struct {
    const char *text;
    struct redis_url url;
} USABLE[] = {
    {"redis://cache", {"cache", 6379, 0, NULL, NULL, "cache:6379"}},
    {"REDIS://cache:7000/", {"cache", 7000, 0, NULL, NULL, "cache:7000"}},
    {"redis://[::1]:7000/3", {"::1", 7000, 3, NULL, NULL, "[::1]:7000"}},
    {"redis://:secret@cache/1", {"cache", 6379, 1, NULL, "secret", "cache:6379"}},
    {"redis://secret@cache", {"cache", 6379, 0, NULL, "secret", "cache:6379"}},
    {"redis://a%3Ab:p%40%2f%25@cache", {"cache", 6379, 0, "a:b", "p@/%", "cache:6379"}},
    {"redis://me:a:b/c@d@cache", {"cache", 6379, 0, "me", "a:b/c@d", "cache:6379"}},
    {"rediss://:secret@cache", {"cache", 6379, 0, NULL, "secret", "cache:6379", true}},
    {"rediss://cache/?ssl_keyfile=k&ssl_ca_certs=/a%20b&ssl_certfile=c",
     {"cache", 6379, 0, NULL, NULL, "cache:6379", true, "/a b", "c", "k"}},
};

static const struct {
    const char *text;
    const char *complaint;
} UNUSABLE[] = {
    {"", "begin with redis://"},
    {":secret@cache:6379", "begin with redis://"},
    {"rediss://cache?password=secret", "ssl_ca_certs"},
    {"rediss://cache?ssl_keyfile=a&ssl_keyfile=secret", "once"},
    {"redis://:secret@", "no host"},
    {"redis://:secret@::1", "brackets"},
    {"redis://[::1", "brackets"},
    {"redis://me:secret", "from 1 to 65535"},
    {"redis://cache:0", "from 1 to 65535"},
    {"redis://cache:65536", "from 1 to 65535"},
    {"redis://cache/secret", "database"},
    {"redis://cache/99999999999", "database"},
    {"redis://cache:1?password=secret", "may follow"},
    {"redis://:secret%@cache", "%25"},
    {"redis://:secret%00@cache", "%25"},
};

static void assert_same_text(const char *actual, const char *expected) {
    assert_string_equal(actual ? actual : "(none)", expected ? expected : "(none)");
}

static void every_part_is_read(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(USABLE); i++) {
        const struct redis_url *expected = &USABLE[i].url;
        struct redis_url url;
        struct error error;
        assert_true(redis_url_parse(&url, USABLE[i].text, &error));
        assert_same_text(url.host, expected->host);
        assert_int_equal(url.port, expected->port);
        assert_int_equal(url.database, expected->database);
        assert_same_text(url.user, expected->user);
        assert_same_text(url.password, expected->password);
        assert_same_text(url.address, expected->address);
        assert_int_equal(url.uses_tls, expected->uses_tls);
        assert_same_text(url.authorities_file, expected->authorities_file);
        assert_same_text(url.certificate_file, expected->certificate_file);
        assert_same_text(url.key_file, expected->key_file);
        redis_url_free(&url);
    }
}

static void errors_name_the_cause_and_never_the_password(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(UNUSABLE); i++) {
        struct redis_url url;
        struct error error;
        assert_false(redis_url_parse(&url, UNUSABLE[i].text, &error));
        assert_int_equal(error.code, ERROR_SETUP);
        assert_non_null(strstr(error.message, UNUSABLE[i].complaint));
        assert_null(strstr(error.message, "secret"));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_part_is_read),
        cmocka_unit_test(errors_name_the_cause_and_never_the_password),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
