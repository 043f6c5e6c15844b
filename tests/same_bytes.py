"""Whether two builds give the same bytes, for a change that should alter none:

    python3 tests/same_bytes.py BEFORE/bin AFTER/bin [--only FAMILY] [--cpu NAME]

It runs each kind of job on the tiny model of every family, on each instruction set, and compares what they print and
write. Use the judges' Python. With --cache, the results of BEFORE are kept in that folder for the next call.
"""

import argparse
import hashlib
import json
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

from support import families, tiny

CPUS = ["scalar", "avx2", "avx512"] if platform.machine() == "x86_64" else ["scalar", "neon"]
TEXT = ["-f", "text.txt", "-c", 24, "--chunks", 2]
TOKENS = ["--tokens", ",".join(map(str, families.TOKENS[:20]))]
TIMINGS = {"prompt_per_second", "tokens_per_second"}

# A job may use the files of those before it.
JOBS = [
    ["convert", "model", "-o", "f32.gguf"],
    ["convert", "model", "-o", "bf16.gguf", "--outtype", "bf16"],
    ["quantize", "model", "q4.gguf", "Q4_K_M"],
    ["inspect", "q4.gguf", "--check", "--memory", "--stats"],
    ["edit", "q4.gguf", "--prune-layers", 0, "-o", "pruned.gguf"],
    ["convert", "q4.gguf", "--to-hf", "-o", "restored"],
    ["run", "f32.gguf", *TOKENS, "-n", 3, "--temp", 0, "--logits", "f32.logits"],
    ["run", "q4.gguf", *TOKENS, "-n", 3, "--temp", 0, "--logits", "q4.logits"],
    ["run", "q4.gguf", "-p", "one", "-p", "and two", "-n", 3, "--temp", 0],
    ["run", "q4.gguf", "-p", "one", "-n", 3, "--temp", 0, "-ctk", "q8_0", "-ctv", "q8_0"],
    ["run", "q4.gguf", *TOKENS, "--embed"],
    ["perplexity", "q4.gguf", "-f", "text.txt", "-c", 600, "--chunks", 1, "--reference", "bf16.gguf"],
    ["imatrix", "bf16.gguf", *TEXT, "--process-output", "-o", "imatrix.gguf"],
    ["quantize", "model", "calibrated.gguf", "Q4_0", *TEXT],
    ["quantize", "bf16.gguf", "sized.gguf", "--bpw", 6, "--types", "q4_0,q8_0", "--fold", *TEXT],
    ["diff", "f32.gguf", "sized.gguf", *TEXT],
]


def results(programs: Path, cpu: str) -> dict[str, str]:
    """A hash of each job's status, report and new files. A refusal is a result too."""
    hashes = {}
    for program, *arguments in JOBS:
        before = set(Path().rglob("*"))
        line = [str(programs / f"gguf-{program}"), *map(str, arguments), "--json", "-t", "1"]
        done = subprocess.run(line, capture_output=True, env=os.environ | {"GGUF_CPU": cpu})
        if done.returncode not in (0, 1, 2):
            sys.exit(f"{' '.join(line)}: status {done.returncode}")
        report = {key: value for key, value in json.loads(done.stdout or "{}").items() if key not in TIMINGS}
        digest = hashlib.sha256(json.dumps(report).encode())
        for path in sorted(set(Path().rglob("*")) - before):
            digest.update(path.read_bytes() if path.is_file() else b"")
        hashes[f"{cpu}: {program} {' '.join(map(str, arguments))[:60]}"] = f"{done.returncode} {digest.hexdigest()}"
    return hashes


def results_of_family(programs: Path, family: str, cpu: str) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("text.txt").write_bytes(tiny.TEXT.read_bytes()[:20_000])
        families.checkpoint(family).save("model")
        found = results(programs, cpu)
        os.chdir("/")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("before", type=lambda path: Path(path).resolve())
    parser.add_argument("after", type=lambda path: Path(path).resolve())
    parser.add_argument("--only", action="append", choices=families.NAMES, metavar="FAMILY")
    parser.add_argument("--cpu", action="append", choices=CPUS)
    parser.add_argument("--cache", type=lambda path: Path(path).resolve())
    options = parser.parse_args()
    compared = refused = different = 0
    for family in options.only or families.NAMES:
        for cpu in options.cpu or CPUS:
            kept = options.cache and options.cache / f"{family}-{cpu}.json"
            is_kept = kept and kept.exists()
            before = json.loads(kept.read_text()) if is_kept else results_of_family(options.before, family, cpu)
            if kept and not is_kept:
                kept.write_text(json.dumps(before))
            after = results_of_family(options.after, family, cpu)
            for job, result in before.items():
                compared += 1
                refused += result.startswith("2 ")
                different += result != after[job]
                if result != after[job]:
                    print(f"{family}, {job}: status {result[0]} and {after[job][0]}, with other bytes")
    print(f"{compared} jobs, of which {refused} were refused before: {different} differ")
    sys.exit(different > 0)


if __name__ == "__main__":
    main()
