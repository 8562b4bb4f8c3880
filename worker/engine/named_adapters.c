#include "engine/named_adapters.h"

#include <string.h>

_Static_assert(MAX_ADAPTERS <= 64, "a set of adapters is one word");

int named_adapter_count(const struct model_info *model) {
    return model->adapters ? model->adapters->count - (model->adapters->merged > 0) : 0;
}

const char *named_adapter_name(const struct model_info *model, int adapter) {
    return adapter > 0 ? model->adapters->items[adapter - 1].name : NULL;
}

const struct digest *named_adapter_digest(const struct model_info *model, int adapter) {
    return adapter > 0 ? &model->adapters->items[adapter - 1].digest : NULL;
}

int named_adapter_find(const struct model_info *model, const char *name) {
    int adapter = named_adapter_count(model);
    while (adapter > 0 && strcmp(named_adapter_name(model, adapter), name) != 0) {
        adapter--;
    }
    return adapter;
}

int named_adapter_find_digest(const struct model_info *model, const struct digest *digest) {
    int adapter = named_adapter_count(model);
    while (adapter > 0 && memcmp(named_adapter_digest(model, adapter), digest, sizeof *digest) != 0) {
        adapter--;
    }
    return adapter;
}

int named_adapter_applied(const struct model_info *model, int adapter) {
    return adapter == 0 && model->adapters ? model->adapters->merged : adapter;
}

void named_adapters_join(struct buffer *out, const struct model_info *model, uint64_t set) {
    const char *separator = "";
    for (int adapter = 1; adapter <= named_adapter_count(model); adapter++) {
        if (set & named_adapter_bit(adapter)) {
            buffer_format(out, "%s%s", separator, named_adapter_name(model, adapter));
            separator = ",";
        }
    }
}
