"""Awkward calls and reasoning, as jobs with what a template's model would write for them."""

import ast
import json
import re
from dataclasses import dataclass, replace

from templates.reference import QUESTION, SWITCHES, Turn


def tool(name, **types):
    properties = {key: {"description": "d"} | schema for key, schema in types.items()}
    parameters = {"type": "object", "properties": properties, "required": []}
    return {"type": "function", "function": {"name": name, "description": "d", "parameters": parameters}}


STRING = {"type": "string"}
TOOLS = [
    tool("write_file", path=STRING, body=STRING, code=STRING),
    tool(
        "plan_trip",
        nights={"type": "integer"},
        budget={"type": "number"},
        direct={"type": "boolean"},
        stops={"type": "array", "items": {"type": "object"}},
        extras={"type": "object"},
    ),
    tool("get_time"),
]
STRICT_TOOLS = [each | {"function": each["function"] | {"strict": True}} for each in TOOLS]
SIMPLE = ("write_file", {"path": "a.txt"})
NESTED = {
    "nights": -3,
    "budget": 1.5e-07,
    "direct": False,
    "stops": [{"city": "Åre", "days": [1, 2.5], "open": True}, {"city": "12", "note": None}],
    "extras": {"empty": {}, "list": [], "text": 'it\'s {a}, [b]: "c"'},
}
CALLS = [
    [SIMPLE],
    [("get_time", {})],
    [("write_file", {"path": "007", "body": "true", "code": '{"a": [1]}'})],
    [("write_file", {"path": "日本語 😀 é", "body": 'say "hi"\n\n\tit\'s <b> & </c>', "code": ""})],
    [("write_file", {"path": " padded ", "body": "\nline\n", "code": "C:\\new\\u1234"})],
    [("plan_trip", NESTED)],
    [SIMPLE, ("get_time", {}), ("plan_trip", {"nights": 2, "direct": True})],
]
THOUGHT = "Hmm: 1 < 2, «so» [a] {b}.\n\nCall it?"
TEXT = "Voilà <i>, [1]."


@dataclass
class Case:
    kind: str  # calls, reasoning or questions
    check: str  # parse, grammar or prompt
    job: dict
    written: str = ""
    meant: Turn | None = None
    prompts: tuple = ()  # how it may end


def job(switch, *messages, **fields):
    variables = switch | {"bos_token": ""}
    return {"messages": [QUESTION, *messages], "chat_template_kwargs": variables, "max_tokens": 4000} | fields


def is_wrong_python(written, calls):
    """Some templates put strings in quotes with no escapes, so that Python itself reads other values."""
    found = re.search(r"\[(write_file\(.*\))]", written, re.DOTALL)
    if not found:
        return False
    try:
        call = ast.parse(found[1].replace("\n", "\\n"), mode="eval").body
        return isinstance(call, ast.Call) and calls[0][1] != {
            each.arg: ast.literal_eval(each.value) for each in call.keywords
        }
    except (SyntaxError, ValueError):
        return True


def write(template, turn, tools):
    """The answer that shows the most of the turn, what it means, and its switch."""
    best = None
    for switch in SWITCHES:
        written, follows_prompt = template.answer(turn, tools, switch)
        meant = Turn(
            turn.reasoning if turn.reasoning in written else "",
            turn.text if turn.text in written else "",
            tuple(call for call in turn.calls if call[0] in written),
        )
        score = (len(meant.calls), bool(meant.reasoning), follows_prompt, bool(meant.text))
        if best is None or score > best[0]:
            best = score, written, meant, switch
    assert best
    _, written, meant, switch = best
    as_reasoning = Turn(meant.text, "", turn.calls)
    if meant.text and not meant.reasoning and template.answer(as_reasoning, tools, switch)[0] == written:
        meant = Turn(meant.text, "", meant.calls)
    return written, meant, switch


def obstacle_to_calls(template):
    """Why a template that has calls gives no case; "" if it has none."""
    turns = [Turn(text=text, calls=(SIMPLE,)) for text in (TEXT, "")]
    texts = [template.spell(turn, TOOLS, switch)[0] for turn in turns for switch in SWITCHES]
    if any(SIMPLE[1]["path"] in text for text in texts):
        return "the call is not in the turn that the prompt opens"
    fails = "tool_calls" in template.source and not any(texts)
    return f"Jinja2 fails ({template.failure})" if fails else ""


def call_cases(template):
    if not write(template, Turn(calls=(SIMPLE,)), TOOLS)[1].calls:
        return
    turns = [Turn(calls=tuple(calls)) for calls in CALLS] + [Turn(text=TEXT, calls=(SIMPLE,))]
    # Its prompt may open reasoning that a turn without any does not close.
    must_reason = not any(template.answer(turns[0], TOOLS, switch)[1] for switch in SWITCHES)
    for turn in [replace(turn, reasoning=THOUGHT if must_reason else "") for turn in turns]:
        written, meant, switch = write(template, turn, TOOLS)
        is_wrong = is_wrong_python(written, meant.calls)
        # A bare quote can still be read, and a bare backslash cannot.
        if meant.calls and not (is_wrong and "\\" in written):
            yield Case("calls", "parse", job(switch, tools=TOOLS), written, meant)
        if is_wrong or not meant.calls:
            continue
        text_follows = meant.text and written.index(TEXT) > written.index(meant.calls[0][0])
        for choice in ([] if text_follows else ["auto"]) + ([] if turn.text else ["required"]):
            strict = job(switch, tools=STRICT_TOOLS, tool_choice=choice)
            yield Case("calls", "grammar", strict, re.sub("^ {2,}", "", written.strip("\n")), meant)
    turn = Turn(THOUGHT, calls=(("plan_trip", NESTED),))
    result = {"role": "tool", "tool_call_id": "call00000", "content": "RESULT"}
    prompts = template.spell(turn, TOOLS, SWITCHES[1], [result])
    if "functions.plan_trip:0" in prompts[0]:  # the id that such a model gave the call
        prompts = [each.replace("call00000", "functions.plan_trip:0") for each in prompts]
    if "RESULT" in prompts[0]:
        second_turn = job(SWITCHES[1], turn.message(), result, tools=TOOLS)
        yield Case("calls", "prompt", second_turn, prompts=tuple(prompts))


def question_cases(template):
    for content in (QUESTION["content"], [{"type": "text", "text": QUESTION["content"]}]):
        prompt = template.render([], True, None, {}, QUESTION | {"content": content})
        if prompt and not prompt.startswith("'}"):  # or it has printed the parts
            yield Case("questions", "prompt", job({}), prompts=(QUESTION["content"] + prompt,))
            return


def reasoning_cases(template, with_calls):
    """Without `with_calls`, reasoning comes before a call only if it has no other place."""
    number = {"structured_outputs": {"regex": "[0-9]+"}}
    is_shown = False
    for turn, fields in [
        (Turn(THOUGHT, TEXT), {}),
        (Turn(THOUGHT, "42"), number),
        (Turn(THOUGHT, calls=(SIMPLE,)), {"tools": TOOLS}),
    ]:
        written, meant, switch = write(template, turn, fields.get("tools"))
        if meant.reasoning and not (is_shown and turn.calls and not with_calls):
            is_shown = True
            case = Case("reasoning", "parse", job(switch, **fields), written, meant)
            yield replace(case, check="grammar", written=written.rstrip()) if fields is number else case
    for switch in [] if is_shown else SWITCHES:
        if template.render([], True, None, switch).rstrip().endswith("<think>"):
            yield Case("reasoning", "parse", job(switch), f"{THOUGHT}</think>{TEXT}", Turn(THOUGHT, TEXT))
            return


def means(parse, turn):
    """By their texts, since 1 == True."""
    try:
        calls = [(name, json.loads(arguments)) for name, arguments in parse["calls"]]
    except ValueError:
        return False
    found = [parse["reasoning"].strip(), parse["text"].strip(), calls, parse["finish"]]
    wanted = [turn.reasoning, turn.text, turn.calls, "tool_calls" if turn.calls else "stop"]
    return json.dumps(found, sort_keys=True) == json.dumps(wanted, sort_keys=True)
