"""What sluice batch reads and writes: archives, pipes, nested and kept columns, CSV, schemas and routes."""

import bz2
import csv
import gzip
import io
import json
import lzma
import math
import subprocess
import tarfile
import zipfile

import pytest
from openai.types import Completion
from openai.types.responses import Response

from support import batch_fixtures
from support.batch_files import Files, numbered
from support.command import Sluice
from support.toy import CALL
from support.waiting import wait_until

served, unserved, stand_in = batch_fixtures.served, batch_fixtures.unserved, batch_fixtures.stand_in

SHEET = b"id,review\n" + b"".join(b"%d,r%d\n" % (line, line * line) for line in range(2, 6))
HI = [{"role": "user", "content": "Hi"}]
BY_REVIEW = ("--template", "{review}", "--id-column", "id")


def zstd(content, *options):
    return subprocess.run(["zstd", "-c", *options], input=content, capture_output=True, check=True).stdout


def zipped(name):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(name, SHEET)
    return content.getvalue()


def tarred():
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("in.csv"))
    return content.getvalue()


def flipped(content, index):
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]


def to_csv(files, suffix=".csv"):
    files.output = files.output.with_suffix(suffix)
    return files


def table(files, delimiter=","):
    with files.output.open(newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter, strict=True))


def request(url, **body):
    return {"custom_id": url, "method": "POST", "url": url, "body": body}


@pytest.fixture
def start_piped(unserved, build):
    """Starts a batch whose standard input is a pipe."""

    def start(files, *options):
        script = 'exec "$@" < <(cat "$0")'
        words = [files.input, build / "sluice", "batch", "-", "-o", files.output, *options]
        return unserved.start("-c", script, *words, program="/bin/bash")

    return start


def test_archives_and_pipes_give_the_same_rows(unserved, start_piped, stand_in, tmp_path):
    skippable_frame = b"\x50\x2a\x4d\x18\x01\0\0\0x"
    contents = [
        SHEET,
        gzip.compress(b"\xef\xbb\xbf" + SHEET),
        gzip.compress(SHEET[:13]) + gzip.compress(SHEET[13:]) + bytes(9),
        skippable_frame + zstd(SHEET[:13]) + zstd(SHEET[13:]),
    ]
    runs = [Files(tmp_path, str(index), "") for index in range(2 * len(contents) + 1)]
    for files, content in zip(runs, contents * 2, strict=False):
        files.input.write_bytes(content)
    commands = [unserved.start(*files.command(*BY_REVIEW)) for files in runs[:4]]
    commands += [start_piped(files, *BY_REVIEW) for files in runs[4:8]]
    commands.append(unserved.start("batch", "-o", runs[8].output, *BY_REVIEW, stdin=zstd(SHEET)))
    stand_in.answer(stand_in.jobs(4 * len(runs)))
    for files, command in zip(runs, commands, strict=True):
        assert command.finish().status == 0, command.err
        assert {row["id"]: row["text"] for row in files.rows} == {str(n): f"r{n * n}" for n in range(2, 6)}
    assert {path.suffix for path in tmp_path.glob("*-out.jsonl*")} == {".jsonl", ".progress"}


def test_a_damaged_or_unsupported_file_is_named_before_anything_is_written(unserved, tmp_path):
    long = SHEET + b"".join(b"%d,%x\n" % (line, line**7) for line in range(50_000))
    packed = gzip.compress(long)
    complaints = {
        packed[:-1]: "gzip data is truncated",
        packed[:2]: "gzip data is truncated",
        flipped(packed, len(packed) - 6): "gzip data is corrupt",
        flipped(gzip.compress(long, 0), 20): "gzip data is corrupt",
        packed + b"more": "gzip data is corrupt",
        zstd(long)[:-1]: "zstd data is truncated",
        flipped(zstd(long), 100_000): "zstd data is corrupt",
        zstd(SHEET, "--long=30"): "window is larger than 128 MiB",
        gzip.compress(b""): "it is empty",
        b"PAR1\x15\x04\x15\x00\nid,review\n1,a\nPAR1": "Parquet",
        gzip.compress(b"PAR1\x15\x04"): "Parquet",
        b"ARROW1\0\0": "Arrow",
        zipped("xl/workbook.xml"): "Excel workbook (xlsx)",
        zipped("in.csv"): "zip archive",
        tarred(): "tar archive",
        bz2.compress(SHEET): "bzip2",
        lzma.compress(SHEET): "xz",
        SHEET.decode().encode("utf-16-le"): "not UTF-8 text",
        b'[\n{"id": 1, "review": "a"}\n]': "JSON array",
        b"version https://git-lfs.github.com/spec/v1\n": "Git LFS pointer",
        b"PAR1,id\n1,2\n": 'no column "review"',
        b"id,reviews\n1,a\x08\n": 'did you mean "reviews"?',
    }
    files = Files(tmp_path, suffix=".data")
    for content, complaint in complaints.items():
        files.input.write_bytes(content)
        command = unserved.run(*files.command(*BY_REVIEW))
        assert (command.status, complaint in command.err, files.output.exists()) == (1, True, False), (
            command.err
        )

    files.holding([{"ticket": {"body": "a"}}])
    for options, complaint in [
        (["--template", "{ticket.bdy}"], 'did you mean "ticket.body"?'),
        (["--keep", "ticket.id"], 'no line has the column "ticket.id"'),
        (["--schema", tmp_path / "absent.json"], "cannot read"),
        (["--schema", files.input, "--response-format", "{}"], "only one of"),
    ]:
        command = unserved.run(*files.command(*options))
        assert (command.status, complaint in command.err, files.output.exists()) == (1, True, False), (
            command.err
        )
    assert "names a Parquet file" in unserved.run(*to_csv(files, ".parquet").command()).err


def test_nested_fields_and_kept_columns_keep_their_values(unserved, stand_in, tmp_path):
    lines = [
        '{"ticket": {"id": 123456789012345678901234567890, "body": "a", "tags": ["x", "y"]}, "cost": 1.10}',
        '{"ticket.body": "flat", "ticket": {"id":2, "body":"b", "tags": [0, {"k": 1e2}]}, "text": "\\u00e9"}',
        '{"ticket": {"id": 3, "tags": [0, 1]}, "cost": 0}',
    ]
    options = ["--template", "{ticket.body} {ticket.tags.1}", "--id-column", "ticket.id", "--ordered"]
    every, some = (Files(tmp_path, name).holding(lines) for name in ("every", "some"))
    tabbed = to_csv(Files(tmp_path, "tabbed").holding(lines), ".tsv")
    commands = [
        unserved.start(*every.command(*options, "--keep-all")),
        unserved.start(*some.command(*options, "--keep", "text", "--keep", "ticket.id")),
        unserved.start(*tabbed.command(*options, "--keep-all")),
    ]
    stand_in.answer(stand_in.jobs(6))
    assert [command.finish().status for command in commands] == [2, 2, 2]

    big = 123456789012345678901234567890
    assert [(row["id"], row["text"]) for row in every.rows] == [
        (big, "a y"),
        (2, 'flat {"k":1e2}'),
        (3, None),
    ]
    assert [row["input"] for row in every.rows] == [json.loads(line) for line in lines]
    assert '"cost":1.10}' in every.output.read_text()
    assert [list(row["input"].items()) for row in some.rows[:2]] == [
        [("text", None), ("ticket.id", big)],
        [("text", "é"), ("ticket.id", 2)],
    ]
    rows = table(tabbed, "\t")
    assert list(rows[0])[:7] == ["line", "id", "ticket", "cost", "ticket.body", "input.text", "text"]
    assert [(row["id"], row["cost"], row["input.text"]) for row in rows] == [
        (str(big), "1.10", ""),
        ("2", "", "é"),
        ("3", "0", ""),
    ]
    assert json.loads(rows[0]["ticket"]) == json.loads(lines[0])["ticket"]
    assert rows[2]["error"].startswith('invalid_request: there is no column "ticket.body"')


def test_kept_cells_have_the_spaces_and_line_ends_that_a_prompt_loses(unserved, stand_in, tmp_path):
    files = Files(tmp_path, suffix=".csv")
    files.input.write_bytes(b'id;review;note\r\n1; a ;"b\r\nc"\r\n2; "d;e" ;f\r\n3;g\r\n4;h;caf\xe9')
    command = unserved.start(*files.command("--template", "{review}", "--keep-all", "--ordered"))
    stand_in.answer(stand_in.jobs(3))
    assert command.finish().status == 2, command.err
    assert [(row["text"], *row["input"].values()) for row in files.rows] == [
        ("a", "1", " a ", "b\r\nc"),
        ("d;e", "2", "d;e", "f"),
        ("g", "3", "g", None),
        (None, "4", "h", None),
    ]


def test_a_cell_that_a_spreadsheet_would_run_stays_text(unserved, stand_in, tmp_path):
    formulas = [
        "=1+1",
        "+A1",
        "-2+3",
        "@SUM(A1)",
        "\t=1",
        " \n=1",
        '=HYPERLINK("a","b")',
        "\uff1d1",
        "- item",
    ]
    harmless = ["-5", "+1.5e-3", "-0,5", "007", 'a,"b"\nc', "a=b", " x "]
    files = to_csv(Files(tmp_path, suffix=".csv"))
    with files.input.open("w", newline="") as file:
        header = ["review", "=name", "a", "a"]
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows(
            [header, *([each] * 4 for each in formulas + harmless)]
        )
    command = unserved.start(*files.command("--template", "{review}", "--keep-all", "--ordered"))
    stand_in.answer(stand_in.jobs(len(formulas + harmless)), warnings=["w"])
    assert command.finish().status == 0, command.err
    rows = table(files)
    for column in ("review", "'=name", "a", "a.1", "text"):
        assert [row[column] for row in rows] == [f"'{each}" for each in formulas] + harmless
    assert {(row["completion_tokens"], row["extra"], row["error"]) for row in rows} == {
        ("1", '{"warnings":["w"]}', "")
    }


@pytest.mark.parametrize("torn_at", [b"two", b"two\n"])
def test_a_killed_run_from_a_piped_archive_continues_its_csv(start_piped, stand_in, tmp_path, torn_at):
    prompts = [f'{line},"one"\ntwo\n{line},' for line in range(1, 7)]
    content = "".join(json.dumps({"prompt": each}) + "\n" for each in prompts).encode()
    files = to_csv(Files(tmp_path))
    files.input.write_bytes(gzip.compress(content))
    options = ["--keep", "prompt", "--ordered", "--window", "4"]
    command = start_piped(files, *options)
    jobs = stand_in.jobs(4)
    stand_in.answer(jobs[:1], finish_reason="cancelled")
    stand_in.answer(jobs[1:3])
    jobs = stand_in.jobs(6)
    wait_until(lambda: files.output.read_text().count("length") == 2, "two answers")
    command.process.kill()
    command.finish()
    written = files.output.read_bytes()
    files.output.write_bytes(written[: written.rindex(torn_at) + len(torn_at)])

    files.input.write_bytes(zstd(content + b"{}\n"))
    assert "is not the input" in start_piped(files, *options).finish().err
    files.input.write_bytes(zstd(content))
    command = start_piped(files, *options, "--retry-failed")
    stand_in.answer(jobs[3:])
    stand_in.answer([job for job in stand_in.jobs(7) if job not in jobs])
    assert command.finish().status == 0, command.err
    assert [(row["prompt"], row["text"]) for row in table(files)] == [(each, each) for each in prompts]
    assert len(stand_in.jobs()) == 7

    damaged = files.output.read_bytes().replace(b'"length"', b'"length', 1)
    files.output.write_bytes(damaged)
    assert "line 2 of" in start_piped(files, *options).finish().err
    assert files.output.read_bytes() == damaged


def test_an_output_that_the_first_release_began_stays_json_lines_whatever_its_name(
    unserved, stand_in, tmp_path
):
    files = to_csv(Files(tmp_path).holding(numbered(2)))
    files.output.write_text('{"line":1,"id":null,"text":"p1","error":null}\n')
    files.output.with_suffix(".csv.progress").write_text(
        '{"version": 1, "input": "a6848895b1fa6d1d", "options": "e20e8e1ad6ca5ab5", '
        '"name": "batch-a82a4f3bf0925775", "since_ms": 0}'
    )
    command = unserved.start(*files.command("--max-tokens", "5"))
    stand_in.answer(stand_in.jobs(1))
    assert command.finish().status == 0, command.err
    assert [row["text"] for row in files.rows] == ["p1", "p2"]


def test_nan_matters_only_where_it_is_used_and_an_error_row_keeps_its_id(served, tmp_path):
    unused = {"score": math.nan, "range": [-math.inf, math.inf], "note": 'NaN \\" Infinity'}
    jobs = Files(tmp_path, "jobs").holding(
        [
            {"id": "unused", "prompt": "a", "metadata": unused} | unused,
            {"id": "routed"} | request("/v1/completions", prompt="a", **unused),
            {"id": "used", "prompt": "a", "temperature": math.nan},
            '{"prompt": None, "id": "python", "metadata": {"a": 1}}',
            '{"id": "cut", "prompt": "a',
            '{"prompt": "a", "id": 12',
        ]
    )
    rows = Files(tmp_path, "rows").holding(
        [{"n": 1, "review": "a"} | unused, {"n": 2, "review": math.nan}, '{"n": 3, "review": "a\tb"}']
    )
    sheet = Files(tmp_path, "sheet", ".csv").holding(["n,review", "1,a", "2,b, c"])
    by_review = ["--template", "{review}", "--id-column", "n", "--keep-all"]
    commands = [
        served.start(*files.command(*options, "--max-tokens", "1", "--ordered"))
        for files, options in [(jobs, []), (rows, by_review), (sheet, by_review)]
    ]
    assert [command.finish().status for command in commands] == [2, 2, 2]

    def outcomes(files):
        return {row["id"]: row["error"] is None for row in files.rows}

    assert outcomes(jobs) == {"unused": True, "routed": True} | dict.fromkeys(
        ["used", "python", "cut", None], False
    )
    assert "temperature" in jobs.rows[2]["error"]["message"]
    assert jobs.rows[0]["metadata"] == unused | {"score": None}
    assert outcomes(rows) == {1: True, 2: False, 3: False}
    assert '"score":null,"range":[-1e999,1e999]' in rows.output.read_text()
    assert outcomes(sheet) == {"1": True, "2": False}


def test_every_answer_that_is_cut_off_in_a_format_is_an_error_row(unserved, stand_in, tmp_path):
    as_json = {"response_format": {"type": "json_object"}}
    formats = [as_json] * 110 + [
        {"structured_outputs": {"regex": "[0-9]{9}"}},
        request("/v1/responses", input="a", text={"format": {"type": "json_object"}}),
        {"response_format": {"type": "text"}, "structured_outputs": {"json_object": False}},
    ]
    files = Files(tmp_path).holding([each if "url" in each else {"prompt": '{"a'} | each for each in formats])
    command = unserved.start(*files.command("--ordered"))
    stand_in.answer(stand_in.jobs(len(formats)))
    assert command.finish().status == 2, command.err
    assert [row["error"] and row["error"]["code"] for row in files.rows] == ["cut_off"] * 112 + [None]
    assert (files.rows[0]["text"], files.rows[0]["error"]["partial"]) == (None, {"text": '{"a'})


def test_a_schema_gives_json_and_a_retry_may_have_more_tokens(served, tmp_path):
    big = 2**53 - 1
    fields = {"n": {"const": big}, "ok": {"type": "boolean"}}
    schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    path = tmp_path / "schema.json"
    path.write_text(json.dumps({"name": "wrapped", "schema": schema}, indent=1), encoding="utf-8-sig")
    files = Files(tmp_path).holding([{"prompt": "JSON:", "response_format": {"type": "json_object"}}])
    options = ["--schema", path, "--temperature", "0", "--max-tokens"]
    assert served.run(*files.command(*options, "2")).status == 2
    assert "add --retry-failed" in served.run(*files.command(*options, "200")).err
    assert "other job fields" in served.run(*files.command(*options, "200", "--retry-failed", "-n", "2")).err
    assert served.run(*files.command(*options, "200", "--retry-failed")).status == 0
    (row,) = files.rows
    assert (row["text"]["n"], list(row["text"])) == (big, ["n", "ok"])

    just_enough = str(row["usage"]["completion_tokens"])
    whole, cut = (served.run("send", "--raw", "JSON:", *options, limit) for limit in (just_enough, "2"))
    assert (whole.status, json.loads(whole.out)) == (0, row["text"])
    assert (cut.status, "cut_off" in cut.err) == (1, True)


def test_an_answer_with_a_call_that_is_cut_off_is_a_failure(build, toy_fleet, toy_tokenizer, tmp_path):
    tools = [{"type": "function", "function": {"name": "weather"}}]
    bias = {toy_tokenizer.token_to_id(CALL): 100}
    calling = ["--tools", json.dumps(tools), "--logit-bias", json.dumps(bias), "--max-tokens", "1"]
    files = Files(tmp_path).holding([{"messages": HI}])
    with Sluice(build, tmp_path, toy_fleet.kafka.address, toy_fleet.namespace) as sluice:
        sent = sluice.run("send", "Hi", *calling)
        assert (sent.status, "cut_off" in sent.err, "weather" in sent.out) == (1, True, True)
        assert sluice.run(*files.command(*calling)).status == 2
    error = files.rows[0]["error"]
    assert (error["code"], error["partial"]["tool_calls"][0]["function"]["name"]) == ("cut_off", "weather")


def test_a_line_may_use_any_route(served, tmp_path):
    greedy = {"temperature": 0, "stream": True}
    prompts = ["The capital of France is", "One, two, three,"]
    lines = [
        request("/v1/embeddings", input="a"),
        request("/v1/completions", prompt="a") | {"method": "GET"},
        request("/v1/completions", prompt=[[504], [10**8]]),
        request("/completions", prompt=prompts, n=2, **greedy),
        request("/v1/responses", input="Hi", max_output_tokens=99, metadata={"a": "b"}, **greedy),
        request("/generate", prompt=prompts[0], **greedy),
        request("/v1/messages", system=[{"type": "text", "text": "Be brief."}], messages=HI, **greedy),
        request("/tokenize", prompt="The capital"),
        request("/detokenize", tokens=[504, 3575]),
        request("/v1/messages/count_tokens", messages=HI),
        request("/v1/chat/completions/render", messages=HI),
    ]
    files = Files(tmp_path).holding(lines)
    assert served.run(*files.command("--ordered", "--max-tokens", "1")).status == 2
    for row, cause in zip(files.rows, ["/v1/embeddings", "POST", "prompt[1]"], strict=False):
        assert (row["response"], cause in row["error"]["message"]) == (None, True)
    bodies = [row["response"]["body"] for row in files.rows[3:]]
    completion, response, generated, message, tokenized, spelt, counted, rendered = bodies
    assert [choice.text for choice in Completion(**completion).choices] == [" Paris"] * 2 + [" four"] * 2
    assert (completion["model"], completion["usage"]["completion_tokens"]) == ("smol", 4)
    response = Response(**response)
    assert (response.status, response.metadata, response.usage.output_tokens) == ("incomplete", {"a": "b"}, 1)
    assert generated == {"text": " Paris"}
    assert (message["type"], message["stop_reason"], message["model"]) == ("message", "max_tokens", "smol")
    assert message["content"][0]["type"] == "text"
    assert (tokenized["tokens"], spelt) == ([504, 3575], {"prompt": "The capital"})
    assert (len(rendered["token_ids"]), rendered["model"]) == (counted["input_tokens"], "smol")


def test_a_chat_or_completion_runs_as_its_body_says(served, tmp_path):
    lines = [
        request("/v1/completions", messages=HI),
        request("/v1/chat/completions", prompt="Hi"),
        request("/chat/completions", messages=HI, metadata={"note": "a" * 100_000}),
        request("/v1/chat/completions", messages=HI, return_token_ids=True),
        request("/v1/completions", prompt=None),
    ]
    files = Files(tmp_path).holding(lines)
    assert served.run(*files.command("--ordered", "--max-tokens", "1")).status == 2
    assert [row["error"] for row in files.rows[:-1]] == [None] * 4
    bodies = [row["response"]["body"] for row in files.rows[:-1]]
    assert [body["object"] for body in bodies[:2]] == ["chat.completion", "text_completion"]
    assert len(bodies[3]["choices"][0]["token_ids"]) == 1
    assert "needs messages or prompt" in files.rows[-1]["error"]["message"]


def test_a_flag_takes_the_place_of_a_routes_own_field(served, tmp_path):
    files = Files(tmp_path).holding(
        [
            request("/v1/messages/count_tokens", messages=HI, system="A long text that the flag replaces."),
            request("/v1/messages/count_tokens", messages=HI),
        ]
    )
    assert served.run(*files.command("--system", "Be brief.")).status == 0
    replaced, given = files.rows
    assert replaced["response"]["body"] == given["response"]["body"]

    files = Files(tmp_path, "choices").holding([request("/v1/responses", input="Hi")])
    assert served.run(*files.command("-n", "2", "--max-tokens", "1")).status == 2
    assert "n must be 1" in files.rows[0]["error"]["message"]


def test_a_run_that_stops_gives_the_error_however_long_its_rows_are(served, tmp_path):
    lines = [{"note": "a" * 1000}] * 100 + [{"review": "b"}]
    files = to_csv(Files(tmp_path).holding(lines))
    command = served.run(*files.command("--template", "{review}", "--keep-all"))
    assert command.status == 1
    assert 'For example, line 1: invalid_request: there is no column "review"' in command.err


def test_send_and_batch_take_the_fields_about_the_prompt_and_its_tokens(served, tokenizer, tmp_path):
    prompt = "The capital of France is"
    paris, london = (tokenizer.encode(word).ids[0] for word in (" Paris", " London"))
    flags = {
        "echo": ["--echo"],
        "banned": ["--allowed-token-ids", f"{paris},{london}", "--bad-words", "Paris", "--bad-words", "a"],
        "cut": ["--json", "--truncate-prompt-tokens", "2", "--prompt-logprobs", "0"],
    }
    short = ["--max-tokens", "1", "--temperature", "0"]
    sent = {name: served.start("send", "--raw", prompt, *short, *more) for name, more in flags.items()}
    sent["open"] = served.start("send", prompt, *short, "--continue-final-message")
    files = Files(tmp_path).holding([{"prompt": prompt}])
    batch = served.run(*files.command("--echo", "--prompt-logprobs", "0", "--max-tokens", "0"))
    assert [each.finish().status for each in (*sent.values(), batch)] == [0] * 5
    assert [sent[name].out for name in ("echo", "banned", "open")] == [f"{prompt} Paris", " London", " Paris"]
    ids = tokenizer.encode(prompt).ids
    assert [token for record in sent["cut"].records for token in record.get("prompt_token_ids", [])] == ids[
        -2:
    ]
    (row,) = files.rows
    assert (row["prompt_text"], row["text"], len(row["prompt_logprobs"])) == (prompt, "", len(ids))


def test_a_line_with_several_prompts_survives_a_kill_between_its_answers(unserved, stand_in, tmp_path):
    files = Files(tmp_path).holding([request("/v1/completions", prompt=["a", "b", "c"])])
    command = unserved.start(*files.command())
    jobs = stand_in.jobs(3)
    stand_in.answer(jobs[1:2])
    command.process.kill()
    command.finish()
    command = unserved.start(*files.command())
    stand_in.answer(jobs[2::-2])
    assert command.finish().status == 0, command.err
    assert [choice["text"] for choice in files.rows[0]["response"]["body"]["choices"]] == ["a", "b", "c"]
    assert len(stand_in.jobs()) == 3
