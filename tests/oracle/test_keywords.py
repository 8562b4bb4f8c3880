"""JSON Schema's keywords in combination, against `jsonschema` and Pydantic, in both directions."""

import enum
import itertools
import json
import random
import re
import uuid
from fractions import Fraction
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import Field, TypeAdapter

from support.grammar_schemas import array, closed, string, validate
from support.grammar_tool import compare, compare_schemas, small_tool

DRAFT_7 = "http://json-schema.org/draft-07/schema#"


@pytest.fixture(scope="module")
def small(build, tmp_path_factory):
    return small_tool(build, tmp_path_factory)


def random_schema(generator, depth=0, family=None):
    """Keywords of one family meet more often than others, since it is those that interact."""
    family = family or generator.choice(["scalar", "array", "object"])

    def same():
        return random_schema(generator, depth + 1, family)

    def inner():
        return random_schema(generator, depth + 1, generator.choice(["scalar", "scalar", family]))

    def names():
        return generator.sample("abc", generator.randint(1, 2))

    def count():
        return generator.randrange(3)

    types = ["null", "boolean", "integer", "number", "string", "array", "object"]
    values = [None, True, 0, 1, 1.5, "", "a", [], [0], [1, 1], {}, {"a": 1}]
    keywords = {
        "type": lambda: generator.sample(types, generator.randint(1, 4)),
        "enum": lambda: generator.sample(values, 4),
    }
    keywords |= {
        "scalar": {
            "const": lambda: generator.choice(values),
            **dict.fromkeys(["minimum", "exclusiveMaximum", "minLength", "maxLength"], count),
            "multipleOf": lambda: generator.choice([2, 1.5]),
            "pattern": lambda: generator.choice(["a", "^b"]),
        },
        "array": {"minItems": count, "maxItems": count, "minContains": count, "maxContains": count},
        "object": {
            "required": names,
            "minProperties": count,
            "maxProperties": count,
            "dependentRequired": lambda: {name: names() for name in names()},
        },
    }[family]
    if depth < 2:
        keywords |= dict.fromkeys(
            ["allOf", "anyOf", "oneOf"], lambda: [same(), same(), same()][count() // 2 :]
        )
        keywords |= {"not": same, "if": same}
        keywords |= {
            "scalar": {},
            "array": {"items": inner, "prefixItems": lambda: [inner()], "contains": inner},
            "object": {
                "properties": lambda: {name: inner() for name in names()},
                "patternProperties": lambda: {generator.choice(["a", "^b", "."]): inner()},
                "additionalProperties": inner,
                "propertyNames": inner,
                "dependentSchemas": lambda: {name: same() for name in names()},
            },
        }[family]
    if depth > 0 and generator.random() < 0.1:
        return generator.random() < 0.5
    schema = {name: keywords[name]() for name in generator.sample(list(keywords), generator.randint(1, 3))}
    if "if" in schema:
        schema |= {name: same() for name in generator.sample(["then", "else"], generator.randint(1, 2))}
    if "contains" in schema:
        schema |= {name: count() for name in generator.sample(["minContains", "maxContains"], count())}
    return schema


LEAVES = [None, True, 0, 1, 2, 1.5, "", "a", "ba", [], {}]
DOCUMENTS = [*LEAVES, [0, "a"], [1, 1], [2, None, "a"], [[0]], {"a": {"b": 1}}]
DOCUMENTS += [{"a": 1, "b": None}, {"a": "", "c": 0}, {"b": 2, "c": "a"}, {"a": 0, "b": 0, "c": 1}]
DOCUMENTS += [wrapped for leaf in LEAVES for wrapped in ([leaf], {"a": leaf}, {"b": leaf})]


def orders(document):
    if not isinstance(document, dict):
        return [json.dumps(document)]
    return [json.dumps(dict(members)) for members in itertools.permutations(document.items())]


def check_schemas(small, schemas):
    """A valid document is allowed in some order of its keys, an invalid one in none; and walks are valid."""
    texts = [text for document in DOCUMENTS for text in orders(document)]
    ids = small.encode(texts)
    replies = small.ask({"source": {"schema": schema}, "read": ids, "walks": 3} for schema in schemas)
    refused = 0
    for schema, reply in zip(schemas, replies, strict=True):
        if reply.get("error", "no answer can satisfy it") != "no answer can satisfy it":
            assert re.search("too complex|minProperties", reply["error"]), schema
            refused += 1
            continue
        validator = jsonschema.Draft202012Validator(schema)
        allowed = set(itertools.compress(texts, reply.get("read", [])))
        for document in DOCUMENTS:
            assert validator.is_valid(document) != allowed.isdisjoint(orders(document)), (schema, document)
        for walk in filter(None, reply.get("walks", [])):
            assert validator.is_valid(json.loads(small.decode(walk))), (schema, small.decode(walk))
    assert refused < len(schemas) / 50


def test_random_schemas_allow_exactly_the_valid_documents(small):
    generator = random.Random(4)
    check_schemas(small, [random_schema(generator) for _ in range(600)])


def test_negations_may_refer_to_themselves(small):
    node = {"$ref": "#"}
    check_schemas(
        small,
        [
            {"not": {"type": "array", "items": node}},
            {"oneOf": [{"properties": {"a": node, "b": node}}, {"additionalProperties": {"minimum": 1}}]},
            {"if": {"contains": node}, "then": {"type": ["array", "integer"], "maxItems": 1}},
        ],
    )


def test_a_value_without_its_discriminator_still_fits_the_union(small):
    tagged = {"oneOf": [{"required": ["a"]}, {"required": ["b"]}], "discriminator": {"propertyName": "kind"}}
    untagged = closed([], a={})
    schemas = [{**untagged, "not": tagged}, {"oneOf": [untagged, tagged]}, {"oneOf": [tagged, untagged]}]
    compare_schemas(small, schemas, ["{}", '{"a": 1}', '{"kind": 2, "a": 1}'])


def test_earlier_keys_do_not_strand_the_one_that_must_break_a_schema(small):
    schema = {"type": "object", "minProperties": 2, "maxProperties": 2}
    schema |= {"propertyNames": {"pattern": "^(a|b+)c*$"}, "not": {"patternProperties": {"^(a|b+)$": False}}}
    compare_schemas(small, [schema], ['{"a": 1, "a": 2}', '{"a": 1, "b": 2}', '{"ac": 1, "a": 2}'])
    for text in small.walk([{"schema": schema}], 30)[0]:
        validate(text, schema)


def test_many_dependencies_do_not_multiply(small):
    names = [f"p{n}" for n in range(60)]
    schema = closed([], **dict.fromkeys(names, {}))
    schema |= {"$schema": DRAFT_7, "dependencies": {a: [b] for a, b in itertools.pairwise(names)}}
    texts = [json.dumps(dict.fromkeys(names[first:end], 0)) for first in (0, 7, 59) for end in (8, 59, 60)]
    compare_schemas(small, [schema], texts)


def test_many_key_patterns_with_fixed_starts_are_not_ambiguous(small):
    schema = {"patternProperties": {f"^name{n}:[a-z]+$": {"const": n} for n in range(30)}}
    compare_schemas(small, [schema], ['{"name29:en": 29, "name2:nl": 2}', '{"name29:en": 2}'])


def test_too_many_key_patterns_leave_the_rest_of_a_schema_usable(small):
    ambiguous = {"patternProperties": {rf"^\w*{letter}": {"type": "integer"} for letter in "abcd"}}
    compare_schemas(small, [closed([], a=ambiguous, b=string())], ['{"a": {}, "b": ""}', '{"b": 1}'])


def test_before_2019_the_keywords_beside_a_reference_are_ignored(small):
    schema = {
        "$ref": "#/definitions/a",
        "maximum": 1,
        "not": {"const": 0},
        "definitions": {"a": {"type": "integer"}},
    }
    schemas = [schema, {**schema, "$schema": DRAFT_7}, {**schema, "$schema": DRAFT_7, "type": "string"}]
    compare_schemas(small, schemas, ["0", "1", "2", '"a"'])


SETS = [
    array({"enum": ["a", "ab", "abab", "é", "水闸", "🚤", '"', ""]}),
    array({"enum": ["a", "b", "ab"]}, minItems=3),
    array({"anyOf": [{"const": "a"}, string(pattern="^[bé]$")]}, minItems=2),
    array(string(), minItems=2),
    array(string(maxLength=1), maxItems=3),
    array(string(pattern='^[a\n"]{4}$'), minItems=20),
    array(string(pattern="^[aé]*$", minLength=1, maxLength=2), minItems=6),
    array({"type": "integer"}),
    array({"type": "integer", "minimum": -1, "maximum": 11}, minItems=13),
    array({"enum": [0, 1, 10]}),
]


def test_unique_items_come_in_any_order_and_never_twice(small):
    schemas = [{**schema, "uniqueItems": True} for schema in SETS]
    texts = [
        json.dumps(items, ensure_ascii=len(items) % 2, separators=(",", ":"))
        for values in (["a", "ab", "b", "é", "", '"'], [0, 1, 10, -1])
        for length in range(4)
        for items in itertools.product(values, repeat=length)
    ]
    texts += ['["é", "\\u00e9"]', '["\\u00E9", "\\u00e9"]', '["\\ud83d\\udea4","🚤"]', "[0, -0]", "[1 , 1 ]"]
    compare_schemas(small, schemas, texts)
    nested = [array(schemas[1], minItems=2), {"minProperties": 2, "additionalProperties": schemas[3]}]
    compare_schemas(
        small,
        nested,
        ['[["a","b","ab"],["b","a","ab"]]', '{"a":["a","]"],"]":["a","]"]}', '{"a":["a","b"],"a":["a","b"]}'],
    )
    sources = [{"schema": schema} for schema in schemas + nested]
    for schema, walks, audited in zip(
        schemas + nested, small.walk(sources, 30), small.walk(sources, 1, audit=True), strict=True
    ):
        assert len(walks) > 25
        for text in walks + audited:
            validate(text, schema)


def test_decimal_multiples_are_exact(small):
    def oracle(divisor):
        return lambda text: Fraction(text) % Fraction(str(divisor)) == 0

    texts = [f"{n / 1000:.3f}" for n in range(-60, 160)] + ["19.99", "7", "0.0700", "0.07001", "1234567.89"]
    divisors = [0.01, 0.1, 0.05, 0.003, 2.5, 1e-8]
    compare(small, [({"schema": {"multipleOf": d}}, oracle(d)) for d in divisors], texts)
    listed = [*map(repr, [0.0, 0.07, 0.075, 19.99, 7.5, 1e-9, 300.0])]
    compare(
        small,
        [({"schema": {"multipleOf": d, "enum": [*map(float, listed)]}}, oracle(d)) for d in divisors],
        listed,
    )


def test_integers_past_64_bits_are_exact_or_rounded_inwards(small):
    top = 2**64 - 1
    texts = [str(n) for n in (0, -top, -top - 1, top - 2, top - 1, top, top + 1, 10**20, 2**128)] + ["{}"]
    schemas = [
        {"type": "integer", "minimum": top - 1, "maximum": top},
        {"type": "number", "minimum": -top, "exclusiveMaximum": top},
        {"type": "integer", "maximum": 2**128 - 1},
        {"type": "integer", "minimum": 2**128 + 1},
        {"type": "integer", "maximum": 10**400, "maxLength": top},
        {"enum": [top, 10**20]},
        {"not": {"const": top}},
    ]
    compare_schemas(small, schemas, texts)
    assert "too many digits" in small.ask([{"source": {"schema": {"const": 2**128 - 1}}}])[0]["error"]


def test_flags_match_what_re_does(small):
    regexes = ["(?i)ab?", "(?i)[^a-k]é", "(?is)[R-T].", "a(?i:b|É)a?", "(?i)a(?-i:b)", "(?i)(?!k).", "(?s).b"]
    texts = ["".join(letters) for n in (1, 2) for letters in itertools.product("aAbBéÉkKs\n", repeat=n)]
    compare(small, [({"regex": regex}, re.compile(regex).fullmatch) for regex in regexes], texts)
    compare(small, [({"regex": "(?:(?i)a|k)b"}, re.compile("(?i:a|k)b").fullmatch)], texts)
    for letter, third_form in ["k\u212a", "\u0390\u1fd3", "\u1fe3\u03b0", "\ufb05\ufb06"]:
        regex = f"(?i)[^{letter}]"
        compare(small, [({"regex": regex}, re.compile(regex).fullmatch)], [third_form, "x"])


def test_a_schema_may_have_many_patterns_that_ignore_case(small):
    schema = {"properties": {f"p{n}": string(pattern=f"(?i)^id{n}$") for n in range(300)}}
    compare_schemas(small, [schema], ['{"p299": "iD299"}', '{"p299": "iD29"}'])


Colour = enum.Enum(
    "Colour", {name: name for name in ["red", "green", "grey", *(f"tint {n}" for n in range(40))]}
)

# A type, and a valid document.
PYDANTIC = [
    (set[Colour], ["tint 39", "red", "tint 3"]),
    (frozenset[Literal[1, 2, 3]], [3, 1]),
    (Annotated[set[str], Field(min_length=3)], ["b", "a", "ab"]),
    (set[int], [10, 1, 0]),
    (set[uuid.UUID], [str(uuid.UUID(int=n)) for n in (1, 0)]),
    (Annotated[float, Field(multiple_of=0.01, ge=0, le=1000)], 0.07),
    (Annotated[dict[str, int], Field(min_length=2, max_length=3)], {"b": 1, "a": 2}),
    (Annotated[dict[Literal["x", "y", "z"], bool], Field(min_length=3)], {"z": True, "x": False, "y": True}),
    (Annotated[str, Field(pattern="(?i)^[a-f]+ ok$")], "aBc OK"),
    (re.Pattern, r"^(?:[a-z_]+|\d{1,3})\.txt$"),
    (Annotated[str, Field(json_schema_extra={"format": "isbn"})], "anything"),
]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_what_pydantic_writes_is_enforced(small):
    adapters = [TypeAdapter(kind) for kind, _ in PYDANTIC]
    sources = [{"schema": adapter.json_schema()} for adapter in adapters]
    documents = [[json.dumps(document)] for _, document in PYDANTIC]
    assert small.read(zip(sources, documents, strict=True)) == [[True]] * len(PYDANTIC)
    for adapter, texts in zip(adapters, small.walk(sources, 30), strict=True):
        assert len(texts) > 25
        for text in texts:
            value = adapter.validate_json(text)
            assert not isinstance(value, set | frozenset) or len(value) == len(json.loads(text)), text
