"""A GGUF file is all that a worker needs."""

import pytest
from gguf import GGMLQuantizationType

from support.gguf_files import write_gguf
from support.jobs import chat
from support.local_ai import backend_of


@pytest.fixture(scope="module")
def path(model_dir, tmp_path_factory):
    return write_gguf(model_dir, tmp_path_factory.mktemp("gguf") / "smol.gguf", GGMLQuantizationType.Q8_0)


def test_a_chat_has_the_files_template_and_end_token(stack, path):
    name = "owner/smol-GGUF:Q8_0"
    stack.start_worker(model=path, served_model_name=name)
    (stream,) = stack.client.run_all([chat("Capital of France?", 40, model=name)])
    assert "Paris" in stream.text
    assert stream.last["finish_reason"] == "stop"


def test_localai_names_the_file_in_its_own_folder(stack, path):
    worker = stack.launch_worker(model=None, brokers=None, redis=None, served_model_name=None, grpc=0)
    with backend_of(worker) as backend:
        result = backend.load(Model=path.name, ModelFile=str(path))
        assert result.success, result.message
        assert backend.predict(Prompt="Hi", Tokens=2).tokens == 2
