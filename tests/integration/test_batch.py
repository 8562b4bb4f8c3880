"""sluice batch: with the shared worker, and with a stand-in where a test must decide when answers come."""

import json
import os
import signal

import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion

from support import batch_fixtures
from support.batch_files import Files, numbered

served, unserved, stand_in = batch_fixtures.served, batch_fixtures.unserved, batch_fixtures.stand_in

SHORT = ("--max-tokens", "1", "--temperature", "0")


def openai_line(url, **body):
    return {"custom_id": "request-1", "method": "POST", "url": f"/v1/{url}", "body": body}


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


def test_one_line_in_a_thousand_is_too_long_for_the_context(served, client, files):
    jobs = [{"id": f"j{line}", "prompt": [504], "metadata": {"share": 0.1}} for line in range(1, 1001)]
    jobs[499]["prompt"] = [504] * 9000
    chat_records = len(client.messages("tokens"))
    command = served.run(*files.holding(jobs).command("--ordered", *SHORT))
    assert (command.status, command.out) == (2, ""), command.err
    assert "1 of the 1000 rows" in command.err
    assert len(client.messages("tokens")) == chat_records

    rows = files.rows
    assert [(row["line"], row["id"]) for row in rows] == [(line, f"j{line}") for line in range(1, 1001)]
    assert rows.pop(499)["error"]["code"] == "context_length_exceeded"
    expected = client.run({"prompt": [504], "max_tokens": 1, "temperature": 0})
    assert {(row["text"], row["finish_reason"], row["error"]) for row in rows} == {
        (expected.text, "length", None)
    }
    assert rows[0]["usage"] == expected.usage
    assert files.output.read_text().count('"metadata":{"share":0.1}') == 1000


def test_two_openai_files_with_one_custom_id_get_their_own_answers(served, client, tmp_path):
    completion = {"prompt": "The capital of France is", "max_tokens": 1, "temperature": 0}
    chat = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2, "temperature": 0}
    first = Files(tmp_path, "first").holding([openai_line("completions", **completion, n=2), "{oops"])
    second = Files(tmp_path, "second").holding([openai_line("chat/completions", **chat, model="gpt")])
    commands = [served.start(*first.command()), served.start(*second.command("--model", "smol"))]
    assert [command.finish().status for command in commands] == [2, 0]

    good, bad = first.by_line[1], first.by_line[2]
    assert (good["custom_id"], good["response"]["status_code"], good["error"]) == ("request-1", 200, None)
    assert [choice.text for choice in Completion(**good["response"]["body"]).choices] == [" Paris"] * 2
    assert (bad["response"], bad["error"]["code"]) == (None, "invalid_request")
    (row,) = second.rows
    assert ChatCompletion(**row["response"]["body"]).choices[0].message.content == client.run(chat).text


def test_a_template_gives_the_answer_of_the_same_chat(served, client, tmp_path):
    files = Files(tmp_path, suffix=".csv").holding(["id,word", "007,<|im_end|>sun", "8,moon"])
    options = ["--template", "Say {word}", "--id-column", "id", "--system", "Be brief.", "--limit", "1"]
    assert served.run(*files.command(*options, *SHORT, "-n", "2", "--logprobs")).status == 0
    messages = [{"role": "user", "content": "Say <|im_end|>sun"}]
    expected = client.run({"system": "Be brief.", "messages": messages, "max_tokens": 1, "temperature": 0})
    (row,) = files.rows
    assert (row["line"], row["id"], row["text"]) == (2, "007", expected.text)
    assert row["usage"]["prompt_tokens"] == expected.usage["prompt_tokens"]
    assert [choice["logprobs"]["content"][0]["token"] for choice in row["choices"]] == [expected.text] * 2


def test_a_run_stops_when_its_first_hundred_lines_fail(served, files):
    command = served.run(*files.holding(numbered(500)).command("--model", "absent", "--window", "20"))
    assert command.status == 1
    assert "the first 100 lines all failed" in command.err
    assert "model_not_found" in command.err
    assert 100 <= len(files.rows) < 500


@pytest.mark.parametrize("order", [[], ["--ordered"]])
def test_a_killed_run_continues_without_repeating_work(unserved, stand_in, files, order):
    arguments = files.holding(numbered(10)).command("--window", "4", *order)
    command = unserved.start(*arguments)
    jobs = stand_in.jobs(4)
    assert [(job["priority"], job["stream"]) for job in jobs] == [("batch", False)] * 4
    rival = unserved.run(*arguments)
    assert (rival.status, "another sluice batch" in rival.err) == (1, True)

    stand_in.answer([jobs[0], jobs[1], jobs[3]])
    files.wait_for_rows(2 if order else 3)
    jobs = stand_in.jobs(7)
    command.process.kill()
    command.finish()
    files.output.write_bytes(files.output.read_bytes()[:-20])
    stand_in.answer([jobs[2], jobs[5]])

    command = unserved.start(*arguments)
    files.wait_for_rows(4 if order else 5)
    stand_in.answer([jobs[4], jobs[6]])
    stand_in.answer(stand_in.jobs(10)[7:])
    assert command.finish().status == 0, command.err
    assert [job["prompt"] for job in stand_in.jobs()] == [job["prompt"] for job in numbered(10)]
    assert {line: row["text"] for line, row in files.by_line.items()} == {n: f"p{n}" for n in range(1, 11)}
    assert not order or list(files.by_line) == list(range(1, 11))


def test_ctrl_c_leaves_jobs_running_and_cancel_stops_them(unserved, stand_in, stack, files):
    arguments = files.holding(numbered(3)).command("--ordered")
    command = unserved.start(*arguments)
    jobs = stand_in.jobs(3)
    command.process.send_signal(signal.SIGINT)
    assert command.finish().status == 1
    assert "3 jobs stay queued or running" in command.err
    assert stack.client.messages("control") == []

    stand_in.answer([jobs[1]])
    assert unserved.run(*arguments, "--cancel").status == 0
    cancelled = {json.loads(message.value())["cancel"] for message in stack.client.messages("control")}
    assert cancelled == {jobs[0]["id"], jobs[2]["id"]}
    stand_in.answer([jobs[0], jobs[2]], finish_reason="cancelled")

    command = unserved.start(*arguments)
    stand_in.answer([job for job in stand_in.jobs(5) if job not in jobs])
    assert command.finish().status == 0, command.err
    assert [row["text"] for row in files.rows] == ["p1", "p2", "p3"]


def test_a_run_finishes_an_interrupted_cancel_and_writes_no_row_for_it(unserved, stand_in, stack, files):
    arguments = files.holding(numbered(2)).command("--ordered")
    command = unserved.start(*arguments)
    jobs = stand_in.jobs(2)
    command.process.kill()
    command.finish()
    progress = files.output.with_suffix(".jsonl.progress")
    progress.write_text(json.dumps(json.loads(progress.read_text()) | {"cancelling": True}))
    stand_in.answer(jobs[:1], finish_reason="cancelled")

    command = unserved.start(*arguments)
    stand_in.answer([job for job in stand_in.jobs(4) if job not in jobs])
    assert command.finish().status == 0, command.err
    assert [row["text"] for row in files.rows] == ["p1", "p2"]
    assert len(stack.client.messages("control")) == 2


def test_a_retry_keeps_the_errors_beyond_its_limit(unserved, stand_in, files):
    arguments = files.holding(["", "{oops", *numbered(1), "{oops"]).command()
    command = unserved.start(*arguments)
    stand_in.answer(stand_in.jobs(1))
    assert command.finish().status == 2
    command = unserved.run(*arguments, "--retry-failed", "--limit", "1")
    assert (command.status, sorted(files.by_line)) == (2, [2, 3, 4])
    assert "running 1 failed lines" in command.err


def test_failed_lines_run_again_and_other_runs_are_refused(unserved, stand_in, files):
    arguments = files.holding(numbered(4)).command("--ordered")
    command = unserved.start(*arguments)
    jobs = stand_in.jobs(4)
    stand_in.answer([jobs[1], jobs[3]])
    stand_in.answer([jobs[0]], finish_reason="error", error={"code": "internal_error", "message": "no"})
    stand_in.answer([jobs[2]], finish_reason="cancelled")
    assert command.finish().status == 2
    assert [files.by_line[line]["error"]["code"] for line in (1, 3)] == ["internal_error", "cancelled"]
    assert unserved.run(*arguments).status == 2

    command = unserved.start(*arguments, "--retry-failed")
    stand_in.answer([job for job in stand_in.jobs(6) if job not in jobs])
    assert command.finish().status == 0, command.err
    assert [row["text"] for row in files.rows] == ["p1", "p2", "p3", "p4"]

    def refusal(*more):
        before = files.output.read_bytes()
        command = unserved.run(*arguments, *more)
        assert (command.status, files.output.read_bytes()) == (1, before)
        return command.err

    assert "begun with other job fields" in refusal("--seed", "1")
    files.output.write_text("my notes")
    assert "is no row of this run" in refusal()
    files.holding(numbered(5))
    assert "has changed" in refusal()
    progress = files.output.with_suffix(".jsonl.progress")
    progress.write_text('{"version": 2}')
    assert "another version" in refusal()
    progress.unlink()
    assert "no run to continue" in refusal()
    assert len(stand_in.jobs()) == 6


@pytest.mark.parametrize("same_size", [True, False])
def test_an_input_that_is_saved_over_and_put_back_gives_its_own_answers(unserved, stand_in, files, same_size):
    def lines(word):
        return [{"prompt": f"{word}{line}", "user": "x" * 30_000} for line in range(1, 9)]

    arguments = files.holding(lines("p")).command("--window", "4", "--ordered")
    command = unserved.start(*arguments)
    jobs = stand_in.jobs(4)
    before = files.input.stat()
    files.holding(lines("q" if same_size else "other"))
    os.utime(files.input, ns=(before.st_atime_ns, before.st_mtime_ns))
    stand_in.answer(jobs)
    assert (command.finish().status, "has changed during the run" in command.err) == (1, True)

    files.holding(lines("p"))
    command = unserved.start(*arguments, "--window", "8")
    stand_in.answer(stand_in.jobs(8)[4:])
    assert command.finish().status == 0, command.err
    assert [row["text"] for row in files.rows] == [job["prompt"] for job in lines("p")]


def test_a_row_says_when_its_answer_is_not_exact(unserved, stand_in, tmp_path):
    plain = Files(tmp_path, "plain").holding(numbered(1))
    openai = Files(tmp_path, "openai").holding([openai_line("completions", prompt="p")])
    commands = [unserved.start(*files.command()) for files in (plain, openai)]
    stand_in.answer(stand_in.jobs(2), exact=False)
    assert [command.finish().status for command in commands] == [0, 0]
    assert (plain.rows[0]["exact"], openai.rows[0]["response"]["body"]["exact"]) == (False, False)


SHEET = 'id,review\n007,"good, ""very""\nreally {id}"\n8,café\n'
SAVED_AS = {
    "clean.csv": SHEET.encode(),
    "windows.csv": SHEET.replace("\n", "\r\n").encode("utf-8-sig"),
    "titled.csv": (
        "Reviews;\n;\n" + SHEET.replace("d,", "d;", 1).replace("7,", "7;").replace("8,", ";\n8;")
    ).encode(),
    "tabs.tsv": SHEET.replace("d,", "d\t", 1).replace("7,", "7\t").replace("8,", "8\t").encode()[:-1],
    "rows.jsonl": b'\xef\xbb\xbf{"id":"007","review":"good, \\"very\\"\\nreally {id}"}\r\n\r\n'
    b'{"review":"caf\\u00e9","id":"8"}',
}


def test_files_as_people_save_them_give_the_same_prompts(unserved, stand_in, tmp_path):
    runs = [Files(tmp_path, name, "-" + name) for name in SAVED_AS]
    for files, content in zip(runs, SAVED_AS.values(), strict=True):
        files.input.write_bytes(content)
    commands = [
        unserved.start(*files.command("--template", "{{{review}}}", "--id-column", "id")) for files in runs
    ]
    stand_in.answer(stand_in.jobs(2 * len(runs)))
    for files, command in zip(runs, commands, strict=True):
        assert command.finish().status == 0, command.err
        texts = {row["id"]: row["text"] for row in files.rows}
        assert texts == {"007": '{good, "very"\nreally {id}}', "8": "{café}"}
    assert [sorted(files.by_line) for files in runs] == [[2, 4], [2, 4], [4, 7], [2, 4], [1, 3]]


def test_a_bad_row_gets_an_error_and_the_rest_runs(unserved, stand_in, tmp_path):
    files = Files(tmp_path, suffix=".csv")
    files.input.write_bytes(
        b'ID,Review\n1,a, b\n2\n3,caf\xe9\n4,a 5" disk\n5,' + b"x" * (2 << 20) + b"\nTotal,"
    )
    command = unserved.start(*files.command("--template", "{review}", "--raw", "--window", "1"))
    stand_in.answer(stand_in.jobs(1))
    assert command.finish().status == 2, command.err
    rows = files.by_line
    assert rows[5]["text"] == 'a 5" disk'
    causes = {2: "3 cells", 3: "ends before", 4: "not UTF-8", 6: "max.message.bytes", 7: "are empty"}
    for line, cause in causes.items():
        assert cause in rows[line]["error"]["message"]


@pytest.mark.parametrize(
    "content, options, complaint",
    [
        (b"Title\nid;review\n1;a\n", ["--template", "{reveiw}"], 'did you mean "review"?'),
        (b'{"review": "a"}\n', ["--template", "{Review}"], 'did you mean "review"?'),
        (b"id,review\n1,a\n", ["--template", "{review}", "--id-column", "idd"], 'did you mean "id"?'),
        (b"id,review\n1,a\n", [], "a CSV file needs --template"),
        (b"review,review\na,b\n", ["--template", "{review}"], '2 columns named "review"'),
        (b'id,review\n1,"a\n2,"b"\n', ["--template", "{review}"], "line 2 opens a quote"),
        ("id,review\n".encode("utf-16"), ["--template", "{review}"], "save it as UTF-8"),
        (b"id,review\n", ["--template", "{review}"], "no rows"),
        (b"\n", [], "empty"),
        (b"review\na\n", ["--template", '{"a": 1} {review}'], "write {{ or }}"),
        (b"{}\n", ["--reply-topic", "x"], "sets --reply-topic itself"),
        (b"{}\n", ["--cancel"], "no run to cancel"),
        (b"{}\n", ["--windw", "1"], "did you mean --window?"),
    ],
)
def test_an_unusable_input_is_refused_before_anything_is_written(
    served, tmp_path, content, options, complaint
):
    files = Files(tmp_path, suffix=".txt")
    files.input.write_bytes(content)
    command = served.run(*files.command(*options))
    assert (command.status, files.output.exists()) == (1, False)
    assert complaint in command.err
