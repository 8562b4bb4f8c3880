"""The seeds that are not text, by target."""

import io
import struct
import zipfile


def pickled_text(text):
    return b"X" + struct.pack("<I", len(text)) + text.encode()


def pickled_numbers(*numbers):
    return b"(" + b"".join(b"J" + struct.pack("<i", number) for number in numbers) + b"t"


def pickled_state_dict(view):
    """Two tensors of one storage, the second transposed and a parameter. The older form has a `view`."""
    fields = pickled_text("storage") + b"ctorch\nHalfStorage\n" + pickled_text("0") + pickled_text("cpu")
    storage = b"(" + fields + b"K\x06" + view + b"tq\x01Q"
    hooks = b"\x89ccollections\nOrderedDict\n)R"

    def tensor(reference, shape, strides):
        arguments = reference + b"K\x00" + pickled_numbers(*shape) + pickled_numbers(*strides) + hooks
        return b"ctorch._utils\n_rebuild_tensor_v2\n(" + arguments + b"tR"

    plain = tensor(storage, (2, 3), (3, 1))
    parameter = b"ctorch._utils\n_rebuild_parameter\n" + tensor(b"h\x01Q", (3, 2), (1, 3)) + hooks + b"\x87R"
    return b"\x80\x02}(" + pickled_text("a") + plain + pickled_text("b") + parameter + b"u."


def weights():
    magic = b"\x80\x02\x8a\x0a" + (0x1950A86A20F9469CFC6C).to_bytes(10, "little") + b"."
    keys = b"]" + pickled_text("0") + b"a."
    yield magic + b"M\xe9\x03.}." + pickled_state_dict(b"N") + keys + struct.pack("<Q", 6) + bytes(12)

    file = io.BytesIO()
    entries = {"data.pkl": pickled_state_dict(b""), "byteorder": b"little", "data/0": bytes(12)}
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in entries.items():
            archive.writestr(zipfile.ZipInfo(f"m/{name}"), content)
    yield file.getvalue()


def gguf_text(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def gguf_value(value):
    """Its type, and its bytes."""
    if isinstance(value, list):
        items = [gguf_value(item) for item in value]
        return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(data for _, data in items)
    if isinstance(value, str):
        return 8, gguf_text(value)
    kind, code = {bool: (7, "<?"), int: (5, "<i"), float: (6, "<f")}[type(value)]
    return kind, struct.pack(code, value)


def gguf_file(architecture, keys, tokenizer, tensors):
    """`tensors` has each one's type, bytes and shape."""
    sizes = {"block_count": 1, "embedding_length": 32, "attention.head_count": 2, "rope.dimension_count": 16}
    tokenizer |= {"tokens": ["<s>", "a", "b", "ab"], "token_type": [3, 1, 1, 1], "bos_token_id": 0}
    metadata = {"general.architecture": architecture, "tokenizer.chat_template": "{{ x }}"}
    metadata |= {f"{architecture}.{key}": value for key, value in (sizes | keys).items()}
    metadata |= {f"tokenizer.ggml.{key}": value for key, value in tokenizer.items()}
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata))
    for key, (kind, data) in zip(metadata, map(gguf_value, metadata.values()), strict=True):
        header += gguf_text(key) + struct.pack("<I", kind) + data
    offset = 0
    for name, (kind, size, *shape) in tensors.items():
        header += gguf_text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)
        offset += size
    return header + bytes(-len(header) % 32) + struct.pack("<f", 1) * (offset // 4)


def gguf():
    pieces = {"model": "llama", "scores": [0.0, -1.0, -2.0, -3.0]}
    merges = {"model": "gpt2", "pre": "gpt-2", "merges": ["a b"]}
    yield gguf_file(
        "llama", {}, pieces, {"rope_freqs.weight": (0, 32, 8), "blk.0.attn_k.weight": (2, 288, 32, 16)}
    )
    yield gguf_file(
        "qwen35",
        {"ssm.inner_size": 32},
        merges,
        {"blk.0.ssm_a": (0, 8, 2), "output_norm.weight": (1, 64, 32)},
    )
    yield gguf_file(
        "gemma4", {"attention.sliding_window_pattern": [False], "attention.head_count_kv": [1]}, pieces, {}
    )
    heads = {"blk.0.attn_k_b.weight": (0, 32, 2, 2, 2), "blk.0.attn_v_b.weight": (0, 32, 2, 2, 2)}
    yield gguf_file("deepseek2", {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0}, merges, heads)


def frame(kind, flags, stream, payload):
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def call(stream, path, message, more_headers):
    headers = {":method": "POST", ":scheme": "http", ":authority": "w", ":path": path}
    headers |= {"content-type": "application/grpc", **more_headers}
    block = "".join(f"\0{len(name):c}{name}{len(value):c}{value}" for name, value in headers.items())
    body = struct.pack(">BI", 0, len(message)) + message
    return frame(1, 4, stream, block.encode()) + frame(0, 0, stream, body[:3]) + frame(0, 1, stream, body[3:])


def grpc():
    prompt = b'\x0a\x02Hi\x4d\x33\x33\x33\x3f\x6a\x01.\xba\x01\x07{"5":1}'
    chat = b"\xd8\x02\x01\xe2\x02\x0a\x0a\x04user\x12\x02Ho\x82\x03\x02[]"
    load = b"\x0a\x03a/b\xb0\x03\x40\x9a\x04\x04auto\xca\x04\x02{}"
    yield from (prompt, chat, load)
    yield call(1, "/load", load, {"authorization": "Bearer key"}) + call(3, "/predict", chat, {})
    yield call(1, "/stream", prompt, {"grpc-timeout": "0m"})
    yield call(1, "/stream", prompt, {"grpc-timeout": "9S"}) + frame(3, 0, 1, struct.pack(">I", 8))


def transfer():
    order = struct.pack("<4I", 1, 2, 0, 4) + bytes(32) + b"salt" + struct.pack("<4I", 5, 6, 7, 999)
    yield order
    yield b"SLKV" + struct.pack("<HHIQ", 1, 4, len(order), 0) + order
    yield from (bytes(32), bytes(128))


BINARY_SEEDS = {"weights": weights, "gguf": gguf, "grpc": grpc, "transfer": transfer}
