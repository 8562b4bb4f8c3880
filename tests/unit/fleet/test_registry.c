#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "registry/registry.h"

enum {
    NOW_MS = 1000000
};

static void apply(struct registry *registry, struct registry_record record) {
    assert_int_equal(registry_apply(registry, record.value.data, record.value.length, NOW_MS), STORED_READ);
    registry_record_free(&record);
}

static const char *resolve(const struct registry *registry, const char *model, int64_t later_ms) {
    const struct registry_name *name = registry_resolve(registry, model, NOW_MS + later_ms);
    return name ? name->text : "none";
}

static const char *base_of(const struct registry *registry, const char *model) {
    const struct registry_name *base = registry_base(registry_resolve(registry, model, NOW_MS));
    return base ? base->text : "none";
}

static struct registry two_models(void) {
    struct registry registry = {0};
    apply(&registry, registry_record_model("b", false));
    apply(&registry, registry_record_model("a", false));
    return registry;
}

static void a_job_without_a_model_gets_the_default_or_the_only_one_served(void **state) {
    (void)state;
    struct registry registry = two_models();
    assert_string_equal(resolve(&registry, NULL, 0), "none");
    apply(&registry, registry_record_model("a", true));
    assert_string_equal(resolve(&registry, NULL, REGISTRY_DOUBT_MS - 1), "none");
    assert_string_equal(resolve(&registry, NULL, REGISTRY_DOUBT_MS), "b");
    assert_string_equal(resolve(&registry, NULL, REGISTRY_LEASE_MS), "none");
    assert_string_equal(resolve(&registry, "a", REGISTRY_LEASE_MS), "a");

    apply(&registry, registry_record_default("a"));
    assert_string_equal(resolve(&registry, NULL, REGISTRY_DOUBT_MS), "a");
    apply(&registry, registry_record_retired("a", true));
    assert_string_equal(resolve(&registry, NULL, 0), "none");
    apply(&registry, registry_record_default(NULL));
    assert_string_equal(resolve(&registry, NULL, 0), "b");
    registry_free(&registry);
}

static void aliases_take_names_over_and_make_no_chains(void **state) {
    (void)state;
    struct registry registry = two_models();
    apply(&registry, registry_record_alias("a", "b"));
    assert_string_equal(resolve(&registry, NULL, 0), "b");
    apply(&registry, registry_record_alias("b", "a"));
    assert_string_equal(resolve(&registry, "a", 0), "b");
    assert_string_equal(resolve(&registry, "b", 0), "a");

    apply(&registry, registry_record_retired("a", true));
    apply(&registry, registry_record_model("a", false));
    assert_string_equal(resolve(&registry, "a", 0), "b");
    assert_string_equal(resolve(&registry, "b", 0), "none");
    apply(&registry, registry_record_alias("b", NULL));
    assert_string_equal(resolve(&registry, "b", 0), "b");
    registry_free(&registry);
}

static void errors_list_usable_names_and_count_those_that_do_not_fit(void **state) {
    (void)state;
    struct registry registry = two_models();
    struct error error;
    apply(&registry, registry_record_alias("stale", "a"));
    apply(&registry, registry_record_alias("c", "b"));
    apply(&registry, registry_record_retired("a", true));
    registry_explain_missing(&registry, "a", NOW_MS, &error);
    assert_string_equal(error.message, "model \"a\" has been retired; the models are \"b\", \"c\"");

    for (int i = 0; i < 1000; i++) {
        char name[128];
        snprintf(name, sizeof name, "m%099d", i);
        apply(&registry, registry_record_model(name, false));
    }
    registry_explain_missing(&registry, "x", NOW_MS, &error);
    assert_int_equal(error.code, ERROR_MODEL_NOT_FOUND);
    assert_non_null(strstr(error.message, "0002\" and 997 more"));
    registry_free(&registry);
}

static void the_first_whole_fleet_key_counts(void **state) {
    (void)state;
    static const char *const broken[] = {
        "{\"v\":1,\"fleet_key\":\"00\"}", "{\"v\":1,\"fleet_key\":\"zz\"}", "{\"v\":1,\"model\":7}", "[", "",
        "{\"v\":2,\"model\":\"later\"}",
    };
    struct registry registry = {0};
    for (size_t i = 0; i < COUNT_OF(broken); i++) {
        registry_apply(&registry, broken[i], strlen(broken[i]), NOW_MS);
    }
    assert_false(registry.has_fleet_key);
    assert_int_equal(registry.count, 0);
    const struct digest first = {{0xab, [DIGEST_BYTES - 1] = 0xcd}};
    apply(&registry, registry_record_fleet_key("w1", &first));
    apply(&registry, registry_record_fleet_key("w0", &(struct digest){{1}}));
    assert_true(registry.has_fleet_key);
    assert_memory_equal(&registry.fleet_key, &first, sizeof first);
    registry_free(&registry);
}

static const char *const NAMES[] = {"a", "b", "c", "d", NULL};

static struct registry_record random_record(unsigned *seed) {
    const char *name = NAMES[rand_r(seed) % (COUNT_OF(NAMES) - 1)];
    const char *other = NAMES[rand_r(seed) % COUNT_OF(NAMES)];
    switch (rand_r(seed) % 6) {
    case 0:
        return registry_record_model(name, rand_r(seed) % 2);
    case 1:
        return registry_record_alias(name, other);
    case 2:
        return registry_record_retired(name, rand_r(seed) % 2);
    case 3:
        return registry_record_adapter(name, other ? other : "a");
    case 4:
        return registry_record_adapter_retired(name, rand_r(seed) % 2);
    default:
        return registry_record_default(other);
    }
}

static void compaction_changes_no_answer(void **state) {
    (void)state;
    for (unsigned round = 0; round < 200; round++) {
        unsigned seed = round;
        struct registry_record records[30];
        struct registry whole = {0};
        struct registry compacted = {0};
        for (size_t i = 0; i < COUNT_OF(records); i++) {
            records[i] = random_record(&seed);
        }
        for (size_t i = 0; i < COUNT_OF(records); i++) {
            bool is_last = true;
            for (size_t later = i + 1; later < COUNT_OF(records); later++) {
                is_last &= strcmp(records[i].key, records[later].key) != 0;
            }
            if (is_last) {
                registry_apply(&compacted, records[i].value.data, records[i].value.length, NOW_MS);
            }
            apply(&whole, records[i]);
        }
        for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
            assert_string_equal(resolve(&whole, NAMES[i], REGISTRY_DOUBT_MS),
                                resolve(&compacted, NAMES[i], REGISTRY_DOUBT_MS));
            assert_string_equal(base_of(&whole, NAMES[i]), base_of(&compacted, NAMES[i]));
        }
        registry_free(&whole);
        registry_free(&compacted);
    }
}

static void an_adapter_goes_with_its_model(void **state) {
    (void)state;
    struct registry registry = {0};
    apply(&registry, registry_record_adapter("sql", "a"));
    assert_null(registry_resolve(&registry, "sql", NOW_MS));
    apply(&registry, registry_record_model("a", false));
    const struct registry_name *adapter = registry_resolve(&registry, "sql", NOW_MS);
    assert_string_equal(adapter->text, "sql");
    assert_ptr_equal(registry_base(adapter), registry_resolve(&registry, NULL, NOW_MS));
    apply(&registry, registry_record_retired("a", true));
    assert_null(registry_resolve(&registry, "sql", NOW_MS));
    apply(&registry, registry_record_model("sql", false));
    assert_ptr_equal(registry_base(registry_resolve(&registry, "sql", NOW_MS)), adapter);
    registry_free(&registry);
}

static void the_earliest_claim_of_a_model_in_service_has_an_adapters_name(void **state) {
    (void)state;
    struct registry registry = two_models();
    apply(&registry, registry_record_adapter("sql", "b"));
    struct registry_record later = registry_record_adapter("sql", "a");
    registry_apply(&registry, later.value.data, later.value.length, NOW_MS + 1);
    registry_record_free(&later);
    assert_string_equal(base_of(&registry, "sql"), "b");
    apply(&registry, registry_record_retired("b", true));
    assert_string_equal(base_of(&registry, "sql"), "a");
    apply(&registry, registry_record_retired("b", false));
    assert_string_equal(base_of(&registry, "sql"), "b");
    registry_free(&registry);
}

static void an_adapter_may_have_a_retired_models_name(void **state) {
    (void)state;
    struct registry registry = two_models();
    apply(&registry, registry_record_adapter("a", "b"));
    assert_string_equal(base_of(&registry, "a"), "a");
    apply(&registry, registry_record_retired("a", true));
    assert_string_equal(base_of(&registry, "a"), "b");
    assert_string_equal(resolve(&registry, NULL, 0), "b");
    apply(&registry, registry_record_adapter_retired("a", true));
    assert_string_equal(base_of(&registry, "a"), "none");
    apply(&registry, registry_record_retired("a", false));
    assert_string_equal(base_of(&registry, "a"), "a");
    registry_free(&registry);
}

static void a_profile_is_found_by_its_digest_and_names_no_model(void **state) {
    (void)state;
    static const char profile[] = "{\"model\":\"a\\u0000\",\"default\":\"b\"}";
    struct registry registry = {0};
    char digest[DIGEST_TEXT_SIZE];
    registry_profile_digest(digest, profile);
    apply(&registry, registry_record_profile("{}"));
    assert_null(registry_find_profile(&registry, digest));
    apply(&registry, registry_record_profile(profile));
    const char *found = registry_find_profile(&registry, digest);
    apply(&registry, registry_record_profile(profile));
    assert_string_equal(found, profile);
    assert_int_equal(registry.count, 0);
    registry_free(&registry);
}

static void a_partition_has_the_adapters_of_its_latest_owner(void **state) {
    (void)state;
    struct registry registry = two_models();
    const struct registry_name *model = registry_find(&registry, "a");
    apply(&registry, registry_record_partition("a", PRIORITY_BATCH, 3, "sql2,legal"));
    apply(&registry, registry_record_partition("a", PRIORITY_BATCH, -1, "sql"));
    apply(&registry, registry_record_partition("a", PRIORITY_BATCH, INT32_MAX, "sql"));
    apply(&registry, registry_record_partition("a", PRIORITY_COUNT, 3, "sql"));
    assert_true(registry_partition_has(model, PRIORITY_BATCH, 3, "sql2"));
    assert_true(registry_any_partition_has(model, PRIORITY_BATCH, "legal"));
    assert_false(registry_any_partition_has(model, PRIORITY_BATCH, "sql"));
    assert_false(registry_any_partition_has(model, PRIORITY_BATCH, "legal2"));
    assert_false(registry_any_partition_has(model, PRIORITY_INTERACTIVE, "legal"));
    assert_false(registry_partition_has(model, PRIORITY_BATCH, 2, "legal"));
    apply(&registry, registry_record_partition("a", PRIORITY_BATCH, 3, ""));
    assert_false(registry_any_partition_has(model, PRIORITY_BATCH, "legal"));
    registry_free(&registry);
}

static void apply_restated(void *registry, struct registry_record record) {
    apply(registry, record);
}

static void a_restated_registry_gives_the_same_answers(void **state) {
    (void)state;
    struct registry old = two_models();
    apply(&old, registry_record_fleet_key("w", &(struct digest){{1, 2, 3}}));
    apply(&old, registry_record_model("gone", false));
    apply(&old, registry_record_retired("gone", true));
    apply(&old, registry_record_adapter("sql", "b"));
    apply(&old, registry_record_adapter("legal", "b"));
    apply(&old, registry_record_adapter_retired("legal", true));
    apply(&old, registry_record_alias("chat", "sql"));
    apply(&old, registry_record_default("chat"));
    apply(&old, registry_record_partition("b", PRIORITY_BATCH, 1, "sql"));
    apply(&old, registry_record_profile("{}"));

    struct registry fresh = {0};
    registry_restate(&old, "w2", apply_restated, &fresh);
    static const char *const names[] = {NULL, "a", "b", "gone", "sql", "legal", "chat"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        assert_string_equal(resolve(&fresh, names[i], 0), resolve(&old, names[i], 0));
        assert_string_equal(base_of(&fresh, names[i]), base_of(&old, names[i]));
    }
    assert_memory_equal(&fresh.fleet_key, &old.fleet_key, DIGEST_BYTES);
    assert_true(registry_partition_has(registry_find(&fresh, "b"), PRIORITY_BATCH, 1, "sql"));
    assert_int_equal(fresh.profiles.count, 1);
    registry_free(&old);
    registry_free(&fresh);
}

static void a_model_that_is_down_stays_so_when_it_is_restated(void **state) {
    (void)state;
    struct registry old = {0};
    struct registry_record record = registry_record_model("down", false);
    registry_apply(&old, record.value.data, record.value.length, 1);
    registry_record_free(&record);
    struct registry fresh = {0};
    registry_restate(&old, "w", apply_restated, &fresh);
    assert_int_equal(registry_find(&fresh, "down")->heard_ms, 1);
    registry_free(&old);
    registry_free(&fresh);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_partition_has_the_adapters_of_its_latest_owner),
        cmocka_unit_test(a_restated_registry_gives_the_same_answers),
        cmocka_unit_test(a_model_that_is_down_stays_so_when_it_is_restated),
        cmocka_unit_test(a_profile_is_found_by_its_digest_and_names_no_model),
        cmocka_unit_test(an_adapter_goes_with_its_model),
        cmocka_unit_test(the_earliest_claim_of_a_model_in_service_has_an_adapters_name),
        cmocka_unit_test(an_adapter_may_have_a_retired_models_name),
        cmocka_unit_test(a_job_without_a_model_gets_the_default_or_the_only_one_served),
        cmocka_unit_test(aliases_take_names_over_and_make_no_chains),
        cmocka_unit_test(errors_list_usable_names_and_count_those_that_do_not_fit),
        cmocka_unit_test(the_first_whole_fleet_key_counts),
        cmocka_unit_test(compaction_changes_no_answer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
