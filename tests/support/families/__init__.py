"""What the tests know of each family. Every module of this folder adds to these tables, by the same names."""

import importlib
import pkgutil

_GROUPS = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]


def _merged(table):
    return {key: value for group in _GROUPS for key, value in getattr(group, table, {}).items()}


# The settings of a tiny config, by model_type. Those of a multimodal type have a text_config.
FAMILIES = _merged("FAMILIES")
# Changes to those, by "model_type-name". They may include save_tiny's own arguments.
FEATURES = _merged("FEATURES")
# The features that also run under the emulator, as every family does.
EMULATED = [case for group in _GROUPS for case in getattr(group, "EMULATED", [])]
# By model_type, a function of the model that sets the weights for which normal noise will not do.
ADJUSTMENTS = _merged("ADJUSTMENTS")
# The shapes of real models, by their names, as their config.json spells them.
PUBLISHED = _merged("PUBLISHED")
# Another family runs all the operations of each of these, so the slowest tests and the GPU kit skip them.
_ALIKE = {
    "deepseek_v32",
    "gemma4_unified",
    "glm4_moe_lite",
    "granite",
    "granitemoe",
    "kimi_k25",
    "lfm2",
    "qwen3_5",
    "qwen3_5_moe",
    "qwen3_5_text",
    "qwen3_vl",
    "qwen3_vl_moe",
    "qwen4_exp",
    "qwen4_text",
    "smollm3",
}
DISTINCT = [family for family in FAMILIES if family not in _ALIKE]
