"""Checks the parsers and grammars against the calls and reasoning that real chat templates write."""

import argparse
import json
import subprocess
from collections import Counter, defaultdict
from pathlib import Path

from templates.cases import call_cases, means, obstacle_to_calls, question_cases, reasoning_cases
from templates.packages import read_templates
from templates.reference import TOKEN, Template

LEAST_SHARE = 0.9
# From the best to the worst. A template has that of its worst case.
FAULTS = ["masked by the grammar", "prompted wrongly", "misparsed"]
VERDICTS = ["parsed", "refused", *FAULTS]


def judge(case, result):
    if "error" in result:
        return "refused"
    if case.check == "prompt":
        return "parsed" if result["prompt"].endswith(case.prompts) else "prompted wrongly"
    if case.check == "grammar" and result["by_token"]["finish"] == "masked":
        return "masked by the grammar"
    parses = [result["by_token"], result["whole"]]
    return "parsed" if all(each and means(each, case.meant) for each in parses) else "misparsed"


def ask(tool, source, cases):
    jobs = [{"job": case.job, "written": case.written} for case in cases]
    tokens = sorted({token for case in cases for token in TOKEN.findall(case.written)})
    print(json.dumps({"template": source, "tokens": tokens, "cases": jobs}), file=tool.stdin, flush=True)
    return json.loads(tool.stdout.readline())


def check(tool, source, cases):
    reply = ask(tool, source, cases)
    judged = [(judge(*pair), *pair) for pair in zip(cases, reply["results"], strict=True)]
    verdict, case, result = max(judged, key=lambda each: VERDICTS.index(each[0]))
    return verdict, case, result, reply.get(case.kind, "")


def measure(tool, name, source, verbose):
    """For each kind of case that the template has: its verdict, and our form."""
    template = Template(source)
    outcomes: dict[str, tuple[str, str]] = {}

    def add(cases):
        if cases:
            verdict, case, result, form = check(tool, source, cases)
            outcomes[case.kind] = verdict, form
            if verbose and verdict != "parsed":
                result["prompt"] = result.get("prompt", "").partition("QUESTION")[2]
                print(f"{name}: {verdict}\n  {case.written or case.prompts[0]!r}\n  {result}")

    add(list(question_cases(template)))
    add(list(call_cases(template)))
    if "calls" not in outcomes and (obstacle := obstacle_to_calls(template)):
        outcomes["calls"] = f"not tried, since {obstacle}:", ""
    add(list(reasoning_cases(template, with_calls=outcomes.get("calls", [""])[0] != "refused")))
    return outcomes


def report(kind, outcomes):
    names = defaultdict(list)
    for name, (verdict, _) in outcomes:
        names[verdict].append(name)
    count = len(names["parsed"])
    share = count / max(len(outcomes), 1)
    forms = Counter(form for _, (verdict, form) in outcomes if verdict == "parsed" and form)
    print(f"{len(outcomes)} write {kind}, and {count} are parsed ({share:.1%}):")
    print("  " + ", ".join(f"{form} {count}" for form, count in forms.most_common()))
    for verdict in [*VERDICTS[1:], *sorted(names.keys() - VERDICTS)]:
        print(f"  {len(names[verdict])} {verdict}", *names[verdict])
    return share >= (1 if kind == "questions" else LEAST_SHARE) and not any(
        names[verdict] for verdict in FAULTS
    )


def main():
    parser = argparse.ArgumentParser(prog="make test-templates", description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--packages", type=Path, required=True, help="where the downloads are kept")
    parser.add_argument("--only", default="", help="a part of the templates' names")
    parser.add_argument("--verbose", action="store_true", help="print the cases that fail")
    arguments = parser.parse_args()
    templates = [each for each in read_templates(arguments.packages) if arguments.only in each[0]]
    outcomes = defaultdict(list)
    command = [arguments.build / "tests/tools/parse_answers"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as tool:
        for name, source in templates:
            for kind, outcome in measure(tool, name, source, arguments.verbose).items():
                outcomes[kind].append((name, outcome))
    print(f"Of {len(templates)} distinct templates:")
    passed = [report(kind, each) for kind, each in sorted(outcomes.items())]
    raise SystemExit(not passed or not all(passed))


main()
