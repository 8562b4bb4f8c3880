"""Takes each safeguard of the Kafka transport out in turn: some seed of the simulator must fail each time.

python3 tests/simulator/mutations.py BUILD [WORDS]    # only those whose faults have the words
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from safeguards import SAFEGUARDS

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = ["worker/transport/kafka", "worker/service", "common/kafka"]
SOURCES = {path.name: path for folder in FOLDERS for path in (ROOT / folder).rglob("*.c")}
SEEDS = 50000
STRIDE = 20


def first_failure(simulator, last_seed, symptom=""):
    for first in range(1, last_seed + 1, STRIDE):
        seeds = str(min(STRIDE, last_seed + 1 - first))
        command = [simulator, "--first", str(first), "--seeds", seeds, "--failures", seeds]
        output = subprocess.run(command, capture_output=True, text=True).stdout
        if found := re.search(rf"^seed (\d+): .*({symptom}).*", output, re.MULTILINE):
            return found
    return None


def mutate(name, edits):
    texts = {}
    for file, old, new in edits:
        text = texts.get(file) or SOURCES[file].read_text()
        if text.count(old) != 1:
            sys.exit(f"{name}: {file} has {old!r} {text.count(old)} times, so safeguards.py is out of date")
        texts[file] = text.replace(old, new)
    return texts


def build_mutant(build, texts):
    folder = ROOT / build / "mutant"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for file, text in texts.items():
        (folder / file).write_text(text)
    subprocess.run(["make", "--silent", f"BUILD={build}", f"{build}/mutant/simulator"], cwd=ROOT, check=True)
    return folder / "simulator"


def main(build, words=""):
    mutants = [(each, mutate(each.fault, each.edits)) for each in SAFEGUARDS if words in each.fault]
    seeds = []
    for safeguard, texts in mutants:
        failure = first_failure(build_mutant(build, texts), SEEDS, safeguard.symptom)
        print(f"{safeguard.fault}\n    {failure[0] if failure else 'NOT CAUGHT'}", flush=True)
        seeds += [int(failure[1])] if failure else []
    if failure := first_failure(ROOT / build / "simulator", max(seeds, default=1)):
        sys.exit(f"With nothing taken out, {failure[0]}")
    print(f"{len(seeds)} of {len(mutants)} were caught, within {max(seeds, default=0)} seeds.")
    return not 0 < len(seeds) == len(mutants)


sys.exit(main(*sys.argv[1:]))
