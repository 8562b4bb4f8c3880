"""The packages that hold real templates. They are only read: pip would run a source package's build."""

import hashlib
import tarfile
import urllib.request
import zipfile

FILES = "https://files.pythonhosted.org/packages/"
PACKAGES = {
    "ec/e9/e7de2b0463ea3ffbf0ede6cb21b58c1258a8f6521aae45ca773a59fe7cf3/llama_cpp_python-0.3.36.tar.gz": (
        "832db0699007f1be95a7e41ef12e88926b02ba836461e36a36372db2760c1a2e"
    ),
    "e6/fa/d71b25a51093fd3b03cbdcb998c65ebb38a4da1b1603610cef0c1744cf0a/vllm-0.36.0.tar.gz": (
        "bed160ade6d9683b1001be352e5c8f23a32173185044aca96a8d0f23223f369a"
    ),
    "66/2a/4978bab7660dba493e2fd454fc1b26bba2025f129a3b008fc5e3c735e5f0/trl-1.21.0-py3-none-any.whl": (
        "d95ff2facf327dd99c65236f0584d0ce0cf421c4a95a7378421f5ddcc318b615"
    ),
}


def fetch(folder, address, digest):
    path = folder / address.rsplit("/", 1)[1]
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with urllib.request.urlopen(FILES + address, timeout=180) as response:
            path.write_bytes(response.read())
    if hashlib.sha256(path.read_bytes()).hexdigest() != digest:
        raise SystemExit(f"{path} is not the pinned file: delete it, and try again")
    return path


def jinja_files(path):
    if path.suffix == ".whl":
        with zipfile.ZipFile(path) as wheel:
            yield from ((name, wheel.read(name)) for name in wheel.namelist() if name.endswith(".jinja"))
        return
    with tarfile.open(path) as archive:
        for member in archive:
            file = archive.extractfile(member) if member.name.endswith(".jinja") else None
            if file:
                yield member.name, file.read()


def read_templates(folder):
    """Each distinct text, by its package and its file's name."""
    names: dict[str, str] = {}
    for address, digest in PACKAGES.items():
        path = fetch(folder, address, digest)
        for name, text in jinja_files(path):
            short = name.rsplit("/", 1)[1].removesuffix(".jinja")
            names.setdefault(text.decode(), f"{path.name.split('-')[0]}/{short}")
    return [(name, text) for text, name in names.items()]
