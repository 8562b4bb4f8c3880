"""Weights read from files that PyTorch and safetensors wrote are the ones that were saved."""

import io
import json
import os
import random
import subprocess
import zipfile
from collections import OrderedDict

import pytest
import torch
from safetensors.torch import save_file

TYPES = {
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.float64: "F64",
    torch.float8_e4m3fn: "F8_E4M3",
    torch.float8_e5m2: "F8_E5M2",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.int16: "I16",
    torch.int32: "I32",
    torch.int64: "I64",
    torch.bool: "BOOL",
}
BLOCK = torch.arange(120.0).reshape(4, 5, 6)
PLAIN = {name: BLOCK[0].clone().to(dtype) for dtype, name in TYPES.items()} | {
    "lone": torch.tensor(2.5),
    "empty": torch.zeros(0, 3),
}
VIEWS = {
    "whole": BLOCK,
    "tied": BLOCK,
    "offset": BLOCK[2],
    "transposed": BLOCK[1].T,
    "stepped": BLOCK[1:, ::2, 1::3].permute(2, 0, 1),
    "expanded": BLOCK[3, 1].expand(3, 6),
    "parameter é": torch.nn.Parameter(BLOCK[0, 0].clone()),
}

both_forms = pytest.mark.parametrize("zipped", [True, False])


@pytest.fixture(scope="module")
def read_folder(build):
    with subprocess.Popen(
        [build / "tests/tools/list_tensors"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
    ) as tool:

        def ask(folder):
            print(folder, file=tool.stdin, flush=True)
            return json.loads(tool.stdout.readline())

        yield ask
    assert tool.returncode == 0


@pytest.fixture
def read(read_folder, tmp_path):
    def ask(content):
        path = tmp_path / "pytorch_model.bin"
        path.unlink(missing_ok=True)
        path.write_bytes(content)
        return read_folder(tmp_path)

    return ask


def saved(value, zipped=True, **options):
    file = io.BytesIO()
    torch.save(value, file, _use_new_zipfile_serialization=zipped, **options)
    return file.getvalue()


def described(tensors):
    def hex_of(tensor):
        dense = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().flatten())
        return bytes(dense.view(torch.uint8).tolist()).hex()

    return {"tensors": {name: [TYPES[t.dtype], list(t.shape), hex_of(t)] for name, t in tensors.items()}}


def rezipped(content, change=lambda name, data: data, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(file, "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
        new.comment = b"a comment"
    return file.getvalue()


@both_forms
@pytest.mark.parametrize("protocol", [2, 4])
def test_every_type_and_view(read, zipped, protocol):
    tensors = PLAIN | VIEWS
    assert read(saved(tensors, zipped, pickle_protocol=protocol)) == described(tensors)


@both_forms
def test_the_state_dict_of_a_module_with_many_tensors(read, zipped):
    state = torch.nn.Sequential(*(torch.nn.Linear(2, 3) for _ in range(150))).state_dict()
    state["far"] = torch.arange(70_000.0)[69_990:]
    assert read(saved(state, zipped)) == described(state)


def test_an_archive_with_64_bit_sizes_and_offsets(read, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    assert read(rezipped(saved(VIEWS))) == described(VIEWS)


def test_shards_are_joined_and_safetensors_are_preferred(read_folder, tmp_path):
    (tmp_path / "a.bin").write_bytes(saved(PLAIN))
    (tmp_path / "b.bin").write_bytes(saved(VIEWS, zipped=False))
    weight_map = dict.fromkeys(PLAIN, "a.bin") | dict.fromkeys(VIEWS, "b.bin")
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": weight_map}))
    assert read_folder(tmp_path) == described(PLAIN | VIEWS)
    save_file(PLAIN, tmp_path / "model.safetensors")
    assert read_folder(tmp_path) == described(PLAIN)


@both_forms
def test_a_call_is_refused_by_name_and_not_made(read, tmp_path, zipped):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    assert "names posix.mkdir" in read(saved(OrderedDict(a=MakesFolder()), zipped))["error"]
    assert not (tmp_path / "made").exists()


@both_forms
def test_what_is_not_plain_weights_is_refused(read, zipped):
    for value, words in [
        (torch.nn.Linear(2, 2), "names torch.nn.modules.linear.Linear"),
        ([BLOCK], "other than a state dict"),
        ({"model": {"a": BLOCK}}, "tensor model: it is not a plain tensor"),
        ({"rate": 0.5}, "tensor rate: it is not a plain tensor"),
        ({1: BLOCK}, "is not a name"),
        ({"a": torch._neg_view(BLOCK)}, "not a plain tensor"),
        ({"a": BLOCK.to(torch.complex64)}, "names torch.ComplexFloatStorage"),
        ({"a": torch.zeros(1).expand(1 << 20, 1 << 20)}, "far larger than its file"),
    ]:
        assert words in read(saved(value, zipped))["error"]
    assert "opcode EMPTY_SET" in read(saved({"a": {1}}, zipped, pickle_protocol=4))["error"]


def test_a_changed_archive_is_refused(read):
    def changed(ending, change):
        return rezipped(
            saved({"a": BLOCK}), lambda name, data: change(data) if name.endswith(ending) else data
        )

    for content, words in [
        (b"<!DOCTYPE html>", "not a file that torch.save wrote"),
        (rezipped(saved(VIEWS), compression=zipfile.ZIP_DEFLATED), "it is compressed"),
        (changed("byteorder", lambda _: b"big"), "big-endian"),
        (changed("data/0", lambda data: data[1:]), "missing or of another size"),
        (changed("data.pkl", lambda data: data.replace(b"QK\x00", b"QK\x01")), "outside its storage"),
        (changed("data.pkl", lambda _: b"(" * (3 << 20)), "more than 2097152 opcodes"),
    ]:
        assert words in read(content)["error"]


@both_forms
def test_a_cut_file_is_called_truncated(read, zipped):
    content = saved(VIEWS, zipped)
    for size in [*range(16, len(content), 13), len(content) - 1]:
        assert "it is truncated" in read(content[:size])["error"]


@both_forms
def test_mutated_files_are_read_or_refused(read, zipped):
    generator = random.Random(1)
    content = saved(VIEWS, zipped)
    refused = 0
    for _ in range(1000):
        mutant = bytearray(content)
        for _ in range(generator.randint(1, 3)):
            mutant[generator.randrange(len(mutant))] = generator.choice(b"\0\1\2\xff\x7f(tuRQbhaK\x85\x8a")
        refused += "error" in read(mutant)
    assert 300 < refused < 990
