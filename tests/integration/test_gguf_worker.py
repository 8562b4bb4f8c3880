"""A GGUF file is all that a worker needs."""

from gguf import GGMLQuantizationType

from support.gguf_files import write_gguf
from support.jobs import chat


def test_a_chat_has_the_files_template_and_end_token(stack, model_dir, tmp_path):
    path = write_gguf(model_dir, tmp_path / "SmolLM2-Q8_0.gguf", GGMLQuantizationType.Q8_0)
    stack.start_worker(model=path)
    (stream,) = stack.client.run_all([chat("What is the capital of France?", 40, temperature=0)])
    assert "Paris" in stream.text
    assert stream.last["finish_reason"] == "stop"
