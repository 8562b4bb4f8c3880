"""Constrained decoding, against `jsonschema` and `re`, in both directions."""

import datetime
import itertools
import json
import math
import random
import re

import pytest
from pydantic import TypeAdapter

from support.grammar_schemas import CASES, SCHEMAS, closed, validate
from support.grammar_tool import GrammarTool, compare, compare_schemas, small_tool, spellings, tool_for
from support.tokenizer_samples import STYLES


@pytest.fixture(scope="module", params=["real", "llama3", "llama2"])
def tool(request, build, model_dir, tmp_path_factory):
    if request.param == "real":
        return GrammarTool(build, model_dir)
    return tool_for(STYLES[request.param](), build, tmp_path_factory)


@pytest.fixture(scope="module")
def small(build, tmp_path_factory):
    return small_tool(build, tmp_path_factory)


def test_random_walks_validate(tool):
    walks = tool.walk([{"schema": schema} for schema in SCHEMAS.values()], 15)
    for (name, schema), texts in zip(SCHEMAS.items(), walks, strict=True):
        assert len(texts) >= 12, name
        for text in texts:
            validate(text, schema)


def test_valid_documents_are_never_masked_out(tool):
    texts = {name: [text for document in CASES[name][1] for text in spellings(document)] for name in CASES}
    verdicts = tool.read(({"schema": SCHEMAS[name]}, texts[name]) for name in CASES)
    for name, allowed in zip(CASES, verdicts, strict=True):
        validate(texts[name][0], SCHEMAS[name])
        assert [text for text, ok in zip(texts[name], allowed, strict=True) if not ok] == [], name


REGEXES = [
    r"(ab|a)*c?",
    r"[a-z ]{2,5}\.",
    r"\d{1,3}(,\d{3})*",
    r"[^\s@]+@\w+",
    r".{0,3}",
    r"[é水-闸🚤]+\D\W",
    r"(?=.*\d)(?!a)[a-c\d]{2,4}",
    r"^(?P<sign>[-+])?\x30\u0031+?$",
    r"a{b}|\[\]|[\]\-]|",
]


def test_masks_are_what_accepting_each_token_gives(small):
    sources = [{"schema": schema} for schema in SCHEMAS.values()] + [{"regex": regex} for regex in REGEXES]
    sources.append(
        {"repeat": {"sequence": [{"regex": "[a-z]{1,2}"}, {"any_of": [{"token": 1}, {"text": "b"}]}]}}
    )
    assert all(small.walk(sources, 1, audit=True))


def test_masks_under_large_automata_are_what_accepting_gives(build, model_dir):
    tool = GrammarTool(build, model_dir)
    cases = [
        ({"schema": {"items": {"pattern": "^.*[a-m].{9}$", "maxLength": 11}}}, '["lock gates"]'),
        ({"regex": ".*[a-m].{9}"}, "international"),
    ]
    replies = tool.ask(
        {"source": source, "read": tool.encode([text]), "audit": True} for source, text in cases
    )
    assert [reply["read"] for reply in replies] == [[True], [True]]


def random_regex(generator, depth=0):
    def item():
        if depth < 2 and generator.random() < 0.3:
            atom = f"({random_regex(generator, depth + 1)})"
        else:
            atom = generator.choice(["a", "b", "é", ".", "[ab]", "[^a]", r"\d", r"\S", r"[^\d\n]"])
        return atom + generator.choice(["", "", "", "*", "+", "?", "{2}", "{0,2}", "{1,}"])

    def assertion():
        lookahead = f"(?{generator.choice('=!')}{random_regex(generator, 2)})" if depth == 0 else ""
        return generator.choice(["^", r"\Z", lookahead, lookahead])

    def sequence():
        return "".join(generator.choice([item] * 5 + [assertion])() for _ in range(generator.randint(1, 3)))

    return "|".join(sequence() for _ in range(generator.choice([1, 1, 2])))


SHORT_TEXTS = [
    "".join(letters) for length in range(4) for letters in itertools.product("abé1\n", repeat=length)
]


def test_regexes_match_what_re_does(small):
    generator = random.Random(1)
    regexes = [random_regex(generator) for _ in range(150)]
    compare(small, [({"regex": regex}, re.compile(regex).fullmatch) for regex in regexes], SHORT_TEXTS)
    for regex, texts in zip(REGEXES, small.walk([{"regex": regex} for regex in REGEXES], 50), strict=True):
        assert len(texts) == 50
        assert all(re.fullmatch(regex, text) and re.fullmatch(regex, text, re.ASCII) for text in texts), regex


def test_patterns_search_together_with_lengths(small):
    generator = random.Random(2)
    schemas = [
        {"type": "string", "pattern": random_regex(generator, 1), "minLength": low, "maxLength": low + i % 3}
        for i, low in enumerate(generator.choices(range(4), k=80))
    ]
    schemas += [
        {"type": "string", "pattern": pattern, "maxLength": 4}
        for pattern in ("a(?!b)", "(?=.1)a", "(?!^a)[ab]")
    ]
    compare_schemas(small, schemas, [json.dumps(text, ensure_ascii=len(text) % 2) for text in SHORT_TEXTS])
    replies = small.ask({"source": {"schema": schema}, "walks": 10} for schema in schemas)
    for schema, reply in zip(schemas, replies, strict=True):
        for ids in reply.get("walks", []):
            validate(small.decode(ids), schema)


def test_number_ranges_are_exact(small):
    generator = random.Random(3)
    bounds = [0, 1, 10, 99, 0.1, 0.25, 19.99, 1e-7, 1234.5, 2**53 + 1, 1e22, 1.5e300, 5e-324]
    bounds += [-bound for bound in bounds]
    near = [math.nextafter(bound, way) for bound in bounds for way in (-math.inf, math.inf)]
    whole = [int(bound) + step for bound in bounds if abs(bound) < 1e30 for step in (-1, 0, 1)]
    schemas = []
    for _ in range(60):
        low, high = sorted(generator.choices(bounds, k=2))
        keywords = (
            generator.choice(["minimum", "exclusiveMinimum", "title"]),
            generator.choice(["maximum", "exclusiveMaximum"]),
        )
        schemas.append({"type": "number", keywords[0]: low, keywords[1]: high})
    compare_schemas(small, schemas, [*map(repr, bounds + near + whole), "1E+1", "9.90e01", "0.250", "1e-0"])
    compare_schemas(small, [{**schema, "type": "integer"} for schema in schemas], [*map(repr, whole)])
    multiples = [{"type": "number", "multipleOf": divisor} for divisor in (1, 7, 100, 0.5, 1.25, 0.0625)]
    compare_schemas(small, multiples, [*map(repr, range(-10, 210)), *(repr(n / 32) for n in range(-40, 300))])
    compare_schemas(small, [{"type": "integer", "multipleOf": 9999}], ["0", "9999", "10000", "-19998", "999"])
    satisfiable = [schema for schema in schemas if len(set(schema.values())) == 3] + multiples
    for schema, reply in zip(
        satisfiable, small.ask({"source": {"schema": s}, "walks": 20} for s in satisfiable), strict=True
    ):
        for ids in reply.get("walks", []):
            validate(small.decode(ids), schema)


def test_what_json_or_the_schema_forbids_is_masked(small):
    open_object = {"properties": {"id": {"type": "integer"}, "é": {"type": "null"}}, "required": ["id"]}
    forbidden = [
        (
            open_object,
            ['{"id":1,"id":"x"}', '{"id":1,"\\u0069d":"x"}', '{"id":1,"x":0,"\\u00E9":1}', '{"id":1,}'],
        ),
        ({"type": "string"}, ['"\\ud83d"', '"\\udc00"', '"\\ud83d\\u0041"', '"\n"', '"\\x"', '"a" ']),
        ({"type": "number"}, ["1e309", "1.8e308", "01", "1.", ".5", "+1", "-", "NaN", "9" * 400]),
        ({"exclusiveMaximum": 1}, ["0.99999999999999999999"]),
        ({"format": "date"}, ['"2023-02-29"', '"1900-02-29"', '"2024-04-31"', '"0000-01-01"']),
        (closed(a={}), ["{" + " " * 101 + '"a":1}', '{\n\n\n\n"a":1}', "<end>"]),
    ]
    verdicts = small.read(({"schema": schema}, texts) for schema, texts in forbidden)
    for (_, texts), allowed in zip(forbidden, verdicts, strict=True):
        assert list(itertools.compress(texts, allowed)) == []


def test_no_branch_is_lost_among_many_that_begin_alike(small):
    branches = [
        closed(id={"format": "uuid"}, size={"type": "integer"}, kind={"const": n}) for n in range(200)
    ]
    start = {"id": "123e4567-e89b-12d3-a456-426614174000", "size": 12}
    texts = [json.dumps(start | {"kind": n}) for n in (0, 9, 11, 199, 200)]
    compare_schemas(small, [{"anyOf": branches}], texts)
    assert all(small.walk([{"schema": {"anyOf": branches[:12]}}], 1, audit=True))


def test_no_branch_is_lost_in_a_deep_tree_whose_tags_come_last(small):
    operators = ["and", "or", "xor", "implies"]
    nodes = [closed(left={"$ref": "#"}, right={"$ref": "#"}, op={"const": name}) for name in operators]
    schema = {"anyOf": [{"type": "integer"}, *nodes]}
    generator = random.Random(0)
    trees = [1] * 10
    for _ in range(12):
        trees = [{"left": tree, "right": 2, "op": generator.choice(operators)} for tree in trees]
    assert small.read([({"schema": schema}, [*map(json.dumps, trees), '{"left": 1}'])]) == [
        [True] * 10 + [False]
    ]
    texts = small.walk([{"schema": schema}], 2, audit=True)[0]
    assert texts
    for text in texts:
        validate(text, schema)


def test_the_dialect_of_openapi_is_understood(small):
    texts = ["null", "0", "1", "2", '"a"']
    cases = [
        ({"type": "string", "nullable": True}, ["null", '"a"']),
        ({"type": "string", "nullable": False}, ['"a"']),
        ({"allOf": [{"$ref": "#/$defs/a"}], "nullable": True, "$defs": {"a": {"enum": [1]}}}, ["null", "1"]),
        ({"type": "integer", "allOf": [{"enum": [1], "nullable": True}]}, ["1"]),
        ({"type": "integer", "minimum": 0, "exclusiveMinimum": True}, ["1", "2"]),
        ({"type": "integer", "maximum": 1, "exclusiveMaximum": True}, ["0"]),
        ({"type": "integer", "maximum": 1, "exclusiveMaximum": False}, ["0", "1"]),
    ]
    compare(small, [({"schema": schema}, valid.__contains__) for schema, valid in cases], texts)


def test_durations_are_allowed_as_pydantic_writes_them(small):
    adapter = TypeAdapter(datetime.timedelta)
    seconds = [0, 0.25, 4 * 3600 + 5, 86400 + 60, 400 * 86400 + 1.5]
    texts = [adapter.dump_json(datetime.timedelta(seconds=count)).decode() for count in seconds]
    wrong = ['"P"', '"PT"', '"P1DT"', '"PT1S1H"']
    compare(small, [({"schema": adapter.json_schema()}, texts.__contains__)], texts + wrong)
