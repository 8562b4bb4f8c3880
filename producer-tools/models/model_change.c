#include "producer-tools/models/model_change.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"

typedef bool planner(struct model_change *change, const struct registry *registry, struct error *error);

struct verb {
    const char *word;
    bool unset;
    size_t name_count;
    const char *usage;
    planner *plan;
};

/* The names that a verb takes in some place. */
struct name_kind {
    bool (*fits)(const struct registry_name *name);
    const char *noun;
};

static bool is_usable(const struct registry_name *name) {
    return registry_follow(name);
}

static bool is_model_or_adapter(const struct registry_name *name) {
    return registry_base(name);
}

static bool is_in_service(const struct registry_name *name) {
    return registry_base(name) && !registry_is_retired(name);
}

static bool is_alias(const struct registry_name *name) {
    return name->alias_of;
}

static bool is_known(const struct registry_name *name) {
    return registry_base(name) || name->alias_of;
}

static const struct name_kind USABLE = {is_usable, "model or alias"};
static const struct name_kind KNOWN = {is_known, "model or alias"};
static const struct name_kind MODEL = {is_model_or_adapter, "model"};
static const struct name_kind ALIAS = {is_alias, "alias"};

/* Also takes an adapter, of which it may be the model that is retired. */
static bool refuse_retired(const struct registry_name *name, struct error *error) {
    const struct registry_name *model =
        registry_is_adapter(name) && !name->adapter_retired ? name->adapter_of : name;
    return error_set(error, ERROR_SETUP, "\"%s\" is retired; sluice models restore undoes that", model->text);
}

static const struct registry_name *find(const struct registry *registry, const char *text,
                                        const struct name_kind *kind, struct error *error) {
    const struct registry_name *nearest = NULL;
    size_t least = SIZE_MAX;
    for (size_t i = 0; i < registry->count; i++) {
        size_t distance = text_edit_distance(text, registry->names[i]->text);
        if (kind->fits(registry->names[i]) && distance < least) {
            nearest = registry->names[i];
            least = distance;
        }
    }
    const struct registry_name *exact = registry_find(registry, text);
    if (exact && exact == nearest) {
        return exact;
    }
    if (exact && kind == &USABLE && registry_is_retired(exact)) {
        refuse_retired(exact, error);
    } else if (exact && kind == &MODEL && exact->alias_of) {
        error_set(error, ERROR_SETUP, "\"%s\" is an alias; name its model, \"%s\"", text,
                  exact->alias_of->text);
    } else if (nearest) {
        error_set(error, ERROR_SETUP, "there is no %s \"%s\"; did you mean \"%s\"?", kind->noun, text,
                  nearest->text);
    } else {
        error_set(
            error, ERROR_SETUP,
            "there is no %s \"%s\", nor any other: check --namespace; a model is registered when its first "
            "worker starts",
            kind->noun, text);
    }
    return NULL;
}

static bool settle(struct model_change *change, struct registry_record record, char *outcome) {
    change->record = record;
    change->outcome = outcome;
    return true;
}

static bool refuse_default(const struct registry_name *name, struct error *error) {
    return error_set(
        error, ERROR_SETUP,
        "\"%s\" is the default: first run sluice models default with another name, or with --unset",
        name->text);
}

static bool set_default(struct model_change *change, const struct registry *registry, struct error *error) {
    const struct registry_name *name = find(registry, change->names[0], &USABLE, error);
    return name && settle(change, registry_record_default(name->text),
                          memory_format("jobs that name no model go to %s", name->text));
}

static bool unset_default(struct model_change *change, const struct registry *registry, struct error *error) {
    (void)registry;
    (void)error;
    return settle(change, registry_record_default(NULL), memory_copy_text("there is no default"));
}

static bool unset_alias(struct model_change *change, const struct registry *registry, struct error *error) {
    const struct registry_name *name = find(registry, change->names[0], &ALIAS, error);
    if (name && name == registry->default_name && !is_in_service(name)) {
        return refuse_default(name, error);
    }
    return name && settle(change, registry_record_alias(name->text, NULL),
                          memory_format("%s is no alias", name->text));
}

static bool set_alias(struct model_change *change, const struct registry *registry, struct error *error) {
    const char *alias = change->names[0];
    const struct registry_name *model = find(registry, change->names[1], &MODEL, error);
    if (!model) {
        return false;
    }
    if (!is_in_service(model)) {
        return refuse_retired(model, error);
    }
    bool gives_name_back = strcmp(alias, model->text) == 0;
    return settle(change, registry_record_alias(alias, gives_name_back ? NULL : model->text),
                  memory_format("%s leads to the model %s", alias, model->text));
}

/* Takes NULL for `target`. */
static bool depends_on(const struct registry_name *target, const struct registry_name *name) {
    return target == name || registry_base(target) == name;
}

static bool retire(struct model_change *change, const struct registry *registry, struct error *error) {
    const struct registry_name *name = find(registry, change->names[0], &KNOWN, error);
    if (!name) {
        return false;
    }
    if (!registry_base(name)) {
        return unset_alias(change, registry, error);
    }
    const struct registry_name *usual = registry->default_name;
    if (usual && !usual->alias_of && depends_on(usual, name)) {
        return refuse_default(usual, error);
    }
    for (size_t i = 0; i < registry->count; i++) {
        if (depends_on(registry->names[i]->alias_of, name)) {
            return error_set(
                error, ERROR_SETUP,
                "the alias \"%s\" leads to \"%s\": first point it at another model, or --unset it",
                registry->names[i]->text, name->text);
        }
    }
    if (registry_is_adapter(name)) {
        return settle(
            change, registry_record_adapter_retired(name->text, true),
            memory_format("the adapter %s is retired: later jobs end in model_not_found", name->text));
    }
    return settle(
        change, registry_record_retired(name->text, true),
        memory_format("the model %s is retired: its queued jobs end in model_not_found", name->text));
}

/* Of an adapter and a model with one name that are both retired, the adapter comes back first. */
static bool restore(struct model_change *change, const struct registry *registry, struct error *error) {
    const struct registry_name *name = find(registry, change->names[0], &MODEL, error);
    if (name && registry_is_adapter(name) && (name->adapter_retired || !name->is_model)) {
        const struct registry_name *model = name->adapter_of;
        return settle(change, registry_record_adapter_retired(name->text, false),
                      model->model_retired
                          ? memory_format("the adapter %s takes jobs once the model %s is restored",
                                          name->text, model->text)
                          : memory_format("the adapter %s takes jobs", name->text));
    }
    return name && settle(change, registry_record_retired(name->text, false),
                          memory_format("the model %s takes jobs", name->text));
}

static const struct verb VERBS[] = {
    {"default", false, 1, "default NAME", set_default},
    {"default", true, 0, "default --unset", unset_default},
    {"alias", false, 2, "alias NAME MODEL", set_alias},
    {"alias", true, 1, "alias NAME --unset", unset_alias},
    {"retire", false, 1, "retire NAME", retire},
    {"restore", false, 1, "restore MODEL", restore},
};

static bool check_name(const char *name, struct error *error) {
    return (text_is_printable(name) && name[0] && strlen(name) <= REGISTRY_MAX_NAME_BYTES) ||
           error_set(error, ERROR_SETUP, "a name is 1 to %d bytes of UTF-8, without control characters",
                     REGISTRY_MAX_NAME_BYTES);
}

static bool refuse_usage(const char *word, struct error *error) {
    const struct verb *nearest = VERBS;
    for (const struct verb *verb = VERBS; verb < VERBS + COUNT_OF(VERBS); verb++) {
        if (text_edit_distance(word, verb->word) < text_edit_distance(word, nearest->word)) {
            nearest = verb;
        }
    }
    return error_set(error, ERROR_SETUP,
                     "did you mean: sluice models %s? (sluice models --help has the others)", nearest->usage);
}

bool model_change_read(struct model_change *change, const struct option_list *words, bool unset,
                       struct error *error) {
    *change = (struct model_change){0};
    const char *word = words->count > 0 ? words->items[0] : "";
    for (const struct verb *verb = VERBS; verb < VERBS + COUNT_OF(VERBS); verb++) {
        if (strcmp(word, verb->word) == 0 && verb->unset == unset && verb->name_count + 1 == words->count) {
            change->verb = verb;
            change->names = words->items + 1;
        }
    }
    bool valid = change->verb || refuse_usage(word, error);
    for (size_t i = 1; i < words->count && valid; i++) {
        valid = check_name(words->items[i], error);
    }
    return valid;
}

bool model_change_plan(struct model_change *change, const struct registry *registry, struct error *error) {
    return change->verb->plan(change, registry, error);
}

void model_change_free(struct model_change *change) {
    registry_record_free(&change->record);
    free(change->outcome);
}
