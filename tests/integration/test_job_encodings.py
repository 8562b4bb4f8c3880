"""Jobs as other libraries write them: with any valid JSON, or in Schema Registry's framing."""

import json
from pathlib import Path

from transformers import AutoTokenizer

from support.jobs import chat, greedy
from support.local_ai import backend_of
from support.stack import SHORT_SESSION
from support.waiting import wait_until
from support.web import Site, start_gateway

TEMPLATE = Path(__file__).parents[2] / "config/hermes-tools.jinja"
FRAME = b"\0" + (0x7B00).to_bytes(4)
TOOLS = """[{"type": "function", "function": {"name": "count", "description": "Cut \\ud83d", "parameters":
  {"type": "object", "properties": {"n": {"maximum": 18446744073709551615, "minimum": -1e999}}}}}]"""
MESSAGES = '[{"role": "user", "content": "\\ude00 Count"}]'
METADATA = '{"n":18446744073709551616,"x":1e999,"s":"\\ud83d"}'


def mended(text):
    return json.loads(text.replace("\\ud83d", "\\ufffd").replace("\\ude00", "\\ufffd"))


def test_wide_numbers_and_halves_of_pairs_run_on_every_way_in(build, stack, model_dir, tmp_path):
    worker = stack.start_worker(chat_template=TEMPLATE, http=0, grpc=0)
    sites = [Site(worker), start_gateway(build, stack, tmp_path)]
    expected = AutoTokenizer.from_pretrained(model_dir).apply_chat_template(
        mended(MESSAGES), mended(TOOLS), chat_template=TEMPLATE.read_text(), add_generation_prompt=True
    )["input_ids"]
    prompt = f'"messages": {MESSAGES}, "tools": {TOOLS}'
    assert sites[0].post("/tokenize", f"{{{prompt}}}".encode())[1]["tokens"] == expected

    job = f'{{{prompt}, "max_tokens": 1, "metadata": {METADATA}}}'.encode()
    stream = stack.client.run(job)
    assert (stream.usage["prompt_tokens"], stream.last["metadata"]) == (len(expected), json.loads(METADATA))
    wait_until(lambda: sites[1].get("/ready")[0] == 200, "the gateway to know of the worker")
    for site in sites:
        assert site.post("/v1/chat/completions", job)[1]["usage"]["prompt_tokens"] == len(expected)
        assert "zero byte" in site.post("/v1/chat/completions", FRAME + job)[1]["error"]["message"]
    with backend_of(worker) as backend:
        reply = backend.predict(Messages=mended(MESSAGES), UseTokenizerTemplate=True, Tools=TOOLS, Tokens=1)
    assert reply.prompt_tokens == len(expected)


def test_a_schemas_integer_past_64_bits_is_enforced_exactly(client):
    schema = {"type": "integer", "minimum": 2**64 - 1, "maximum": 2**64 - 1}
    assert (
        json.loads(client.run(chat("A number?", 40, structured_outputs={"json": schema})).text) == 2**64 - 1
    )


def test_half_a_pair_in_a_prompt_is_the_replacement_character(client):
    half, whole = client.run_all([greedy(2, "Hi \ud83d"), greedy(2, "Hi \ufffd")], validate=False)
    assert (half.error, half.token_ids) == (None, whole.token_ids)


def test_a_framed_job_survives_a_crash_and_one_that_is_no_json_is_a_dead_letter(stack):
    job = chat("Tell a story.", 12, ignore_eos=True, id="framed")
    first = stack.start_worker(*SHORT_SESSION, crawl_after=4)
    origin = stack.client.publish(FRAME + json.dumps(job).encode())
    stack.client.wait_for_tokens(origin, 2)
    first.kill()
    stack.start_worker(*SHORT_SESSION)
    stream = stack.client.answer(origin)
    assert stream.resumed
    assert (stream.last["id"], stream.token_ids) == ("framed", stack.client.run(job).token_ids)

    avro = FRAME + b"\x04Hi"
    assert "Schema Registry" in stack.client.run(avro).error["message"]
    assert [message.value() for message in stack.client.messages("dead-letters")] == [avro]
