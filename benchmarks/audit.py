"""Audits a large log with planted faults, and checks every count.

python -m benchmarks.audit --megabytes 1000
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.logs.planted import Traffic, counts_in, in_api


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--tools", type=int, default=12, help="offered in each request")
    parser.add_argument("--runs", type=int, default=4, help="user messages in a conversation")
    parser.add_argument("--words", type=int, default=120, help="in each result and system prompt")
    parser.add_argument("--api", choices=("chat", "responses"), default="chat")
    options = parser.parse_args()
    traffic, rows = Traffic(other_tools=options.tools - 2, result_words=options.words), 0
    with tempfile.TemporaryDirectory() as folder:
        with (log := Path(folder, "log.jsonl")).open("w") as file:
            while file.tell() < options.megabytes * 10**6:
                for row in traffic.conversation(options.runs):
                    print(json.dumps(in_api(row, options.api)), file=file)
                    rows += 1
        command = [sys.executable, "-m", "toolrail.cli", "audit", log, "--out", Path(folder, "out")]
        subprocess.run(command, check=True)
        summary = json.loads(Path(folder, "out", "summary.json").read_text())
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds, peak = used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 10**6
    print(f"{rows:,} rows, {seconds:.0f} s of CPU, {peak:.0f} MB at the peak")
    if counts_in(summary) != traffic.counts:
        sys.exit(f"planted {traffic.counts}, but found {counts_in(summary)}")
    print("Every count is exact.")


if __name__ == "__main__":
    main()
