#include "base/version.h"

#define PCRE2_CODE_UNIT_WIDTH 8

#include <build_facts.h>
#include <csv.h>
#include <curl/curl.h>
#include <event2/event.h>
#include <hiredis/hiredis.h>
#include <jansson.h>
#include <librdkafka/rdkafka.h>
#include <openssl/crypto.h>
#include <pcre2.h>
#include <stdarg.h>
#include <stdio.h>
#include <utf8proc.h>
#include <xxhash.h>

void version_print_part(const char *name, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    printf("  %-12s", name);
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
}

void version_print(const char *program) {
    char pcre2[64];
    pcre2_config(PCRE2_CONFIG_VERSION, pcre2);
    unsigned xxhash = XXH_versionNumber();

    printf("%s %s (commit %s)\n\nLibraries:\n", program, SLUICE_VERSION, BUILD_COMMIT);
    version_print_part("librdkafka", "%s", rd_kafka_version_str());
    version_print_part("libevent", "%s", event_get_version());
    version_print_part("jansson", "%s", jansson_version_str());
    version_print_part("PCRE2", "%s", pcre2);
    version_print_part("utf8proc", "%s", utf8proc_version());
    version_print_part("libcurl", "%s", curl_version_info(CURLVERSION_NOW)->version);
    version_print_part("OpenSSL", "%s", OpenSSL_version(OPENSSL_VERSION_STRING));
    version_print_part("xxHash", "%u.%u.%u", xxhash / 10000, xxhash / 100 % 100, xxhash % 100);
    /* These two cannot be asked at run time. */
    version_print_part("hiredis", "%d.%d.%d (at build time)", HIREDIS_MAJOR, HIREDIS_MINOR, HIREDIS_PATCH);
    version_print_part("libcsv", "%d.%d.%d (at build time)", CSV_MAJOR, CSV_MINOR, CSV_RELEASE);
}
