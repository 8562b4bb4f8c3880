"""How many of MaskBench's schemas compile, and then allow every valid instance and no invalid one."""

import argparse
import collections
import json
import re
import statistics
from pathlib import Path

from huggingface_hub import snapshot_download

from support.grammar_tool import GrammarTool

FILES_AT_ONCE = 500


def judge(case, reply):
    if "error" in reply:
        keyword = re.match(r'"\S+"', reply["error"])
        return f"refused: {keyword[0] if keyword else reply['error'].rpartition(': ')[2]}"
    if not case.get("tests"):
        return "passed by compiling: it has no instances"
    verdicts = {(test["valid"], ok) for test, ok in zip(case["tests"], reply["read"], strict=True)}
    if (False, True) in verdicts:
        return "an invalid instance is allowed"
    return "a valid instance is masked" if (True, False) in verdicts else "passed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="maskbench/data, in a checkout of guidance-ai/jsonschemabench"
    )
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--model", required=True, help="a hub id or a folder, for its tokenizer")
    options = parser.parse_args()
    folder = (
        options.model
        if Path(options.model).is_dir()
        else snapshot_download(options.model, allow_patterns=["*.json"])
    )
    tool = GrammarTool(options.build, Path(folder))
    paths = sorted(options.data.glob("*.json"))
    if not paths:
        parser.error(f"{options.data} has no JSON files")
    outcomes = collections.Counter()
    compile_us = []
    for first in range(0, len(paths), FILES_AT_ONCE):
        cases = [json.loads(path.read_text()) for path in paths[first : first + FILES_AT_ONCE]]
        requests = [{"source": {"text": "indexes the vocabulary"}}]
        for case in cases:
            texts = [json.dumps(test["data"], ensure_ascii=False) for test in case.get("tests", [])]
            requests.append({"source": {"schema": case["schema"]}, "read": tool.encode(texts)})
        for case, reply in zip(cases, tool.ask(requests)[1:], strict=True):
            outcomes[judge(case, reply)] += 1
            compile_us.append(reply["compile_us"])
    for outcome, count in outcomes.most_common():
        print(f"{count:6} {count / len(paths):6.1%}  {outcome}")
    median_ms = statistics.median(compile_us) / 1000
    print(f"compiling: median {median_ms:.2f} ms, slowest {max(compile_us) / 1000:.0f} ms")


if __name__ == "__main__":
    main()
