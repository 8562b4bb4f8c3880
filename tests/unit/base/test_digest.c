#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <string.h>

#include "base/digest.h"
#include "base/memory.h"
#include "base/text.h"

static void plain_data_gives_its_sha256_and_finishing_starts_afresh(void **state) {
    (void)state;
    struct digester *digester = digester_new();
    digester_add(digester, "a", 1);
    digester_add(digester, "bc", 2);
    struct digest digest = digester_finish(digester);
    char whole[2 * DIGEST_BYTES + 1];
    text_hex(whole, digest.bytes, DIGEST_BYTES);
    assert_string_equal(whole, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");

    char brief[DIGEST_TEXT_SIZE];
    digest = digester_finish(digester);
    digest_format(brief, &digest);
    assert_string_equal(brief, "e3b0c44298fc1c14");
    digester_free(digester);
}

static void moving_bytes_between_fields_changes_the_digest(void **state) {
    (void)state;
    static const char *const lists[][4] = {
        {"salt", "ab", "name", "c"}, {"salt", "a", "name", "bc"}, {"salta", "b", "name", "c"},
        {"name", "ab", "salt", "c"}, {"salt", "abnamec", "", ""},
    };
    struct digest digests[COUNT_OF(lists)];
    struct digester *digester = digester_new();
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        digester_add_field(digester, lists[i][0], lists[i][1], strlen(lists[i][1]));
        digester_add_field(digester, lists[i][2], lists[i][3], strlen(lists[i][3]));
        digests[i] = digester_finish(digester);
        for (size_t earlier = 0; earlier < i; earlier++) {
            assert_memory_not_equal(&digests[earlier], &digests[i], DIGEST_BYTES);
        }
    }
    digester_free(digester);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plain_data_gives_its_sha256_and_finishing_starts_afresh),
        cmocka_unit_test(moving_bytes_between_fields_changes_the_digest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
