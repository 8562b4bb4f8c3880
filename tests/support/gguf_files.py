"""Writes a Llama checkpoint as GGUF with the `gguf` package, so that CI needs no llama.cpp."""

import json

import gguf
from safetensors.torch import load_file

F32 = gguf.GGMLQuantizationType.F32


def add_tokenizer(writer, folder, size):
    """The folder's own; without one, a token for each of the first bytes."""
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    if not (folder / "tokenizer.json").exists():
        writer.add_token_list([chr(0x100 + number) for number in range(size - 1)] + ["ĀĀ"])
        writer.add_token_types([gguf.TokenType.NORMAL] * size)
        writer.add_token_merges(["Ā Ā"])
        return
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    special = {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_token_list(sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if number in special else gguf.TokenType.NORMAL for number in range(size)]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def interleaved(values, heads):
    return values.unflatten(0, (heads, 2, -1)).transpose(1, 2).flatten(0, 2)


def write_gguf(folder, path, kind=F32, change=lambda writer: None, architecture="llama", **splitting):
    """`kind` may be a function of a name. `change` may add to the writer last. Returns the first file."""
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, architecture, **splitting)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(config.get("head_dim", config["hidden_size"] // config["num_attention_heads"]))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
    add_tokenizer(writer, folder, config["vocab_size"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, values in load_file(folder / "model.safetensors").items():
        module = name.split(".")[-2]
        stored = (interleaved(values, heads[module]) if module in heads else values).float().numpy()
        own_kind = (kind(name) if callable(kind) else kind) if values.dim() == 2 else F32
        writer.add_tensor(
            names.get_name(name, [".weight"]), gguf.quantize(stored, own_kind), raw_dtype=own_kind
        )
    change(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(path)[0]
