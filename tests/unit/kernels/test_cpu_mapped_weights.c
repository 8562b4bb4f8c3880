/* The checks of every back end, with matrices that are mapped and never packed. */
#include <string.h>

#include "base/memory.h"
#include "tests/support/backend_rig.h"
#include "tests/support/cpu_subject.h"

/* The checks free a weight's parts at once, so this lends the back end copies. */
struct lender {
    struct backend_ops ops; /* first, so that the back end leads to it */
    const struct backend_ops *real_ops;
    void **copies;
    size_t count;
    size_t capacity;
};

static const void *keep_copy(struct lender *lender, const struct tensor *part) {
    size_t elements = (part->rows - 1) * part->row_stride + part->columns;
    lender->copies = memory_grow(lender->copies, &lender->capacity, lender->count + 1, sizeof(void *));
    return lender->copies[lender->count++] =
               memory_copy(part->data, elements * (part->dtype == DTYPE_F32 ? 4 : 2));
}

static struct weight *lend(struct backend *backend, enum weight_kind kind, const struct tensor *parts,
                           int part_count, struct error *error) {
    struct lender *lender = (struct lender *)backend->ops;
    if (kind == WEIGHT_VECTOR || WEIGHT_FORMATS[parts->dtype].is_quantized) {
        return lender->real_ops->load_weight(backend, kind, parts, part_count, error);
    }
    struct tensor *lasting = memory_copy(parts, part_count * sizeof *parts);
    for (int i = 0; i < part_count; i++) {
        lasting[i].data = keep_copy(lender, &parts[i]);
    }
    struct weight *weight = lender->ops.map_weight(backend, kind, lasting, part_count, error);
    free(lasting);
    return weight;
}

static void destroy(struct backend *backend) {
    struct lender *lender = (struct lender *)backend->ops;
    lender->real_ops->destroy(backend);
    for (size_t i = 0; i < lender->count; i++) {
        free(lender->copies[i]);
    }
    free(lender->copies);
    free(lender);
}

static struct backend *make_borrower(const void *settings, struct error *error) {
    struct backend *backend = cpu_backend_new(settings, error);
    struct lender *lender = memory_copy(&(struct lender){*backend->ops, backend->ops}, sizeof *lender);
    lender->ops.load_weight = lend;
    lender->ops.destroy = destroy;
    backend->ops = &lender->ops;
    return backend;
}

static void borrowed_matrices_give_the_bits_of_packed_ones(void **state) {
    (void)state;
    uint64_t (*const checks[])(const struct subject *) = {check_matmuls,        check_epilogues,
                                                          check_adapters,       check_experts,
                                                          check_row_operations, check_row_variants};
    const struct cpu_settings settings = {.threads = 2};
    const struct subject packer = cpu_subject(&settings);
    const struct subject borrower = {make_borrower, &settings};
    for (size_t i = 0; i < COUNT_OF(checks); i++) {
        assert_int_equal(checks[i](&borrower), checks[i](&packer));
    }
}

static void a_mapped_table_takes_nothing_from_the_kv_cache(void **state) {
    (void)state;
    struct error error;
    struct backend *backend = cpu_backend_new(&(struct cpu_settings){.threads = 1}, &error);
    const struct tensor terabytes = tensor_dense(NULL, DTYPE_BF16, 1 << 30, 1 << 12);
    assert_non_null(backend->ops->map_weight(backend, WEIGHT_TABLE, &terabytes, 1, &error));
    assert_true(backend->ops->kv_budget_bytes(backend, 0) > 0);
    backend_free(backend);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(borrowed_matrices_give_the_bits_of_packed_ones),
                                       cmocka_unit_test(a_mapped_table_takes_nothing_from_the_kv_cache)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
