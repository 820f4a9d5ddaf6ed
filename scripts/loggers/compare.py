"""Whether each real logger's log gives the same audit as our own recording of that traffic.

The server runs a scripted model with constraints off. `run.sh` installs the loggers.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from tests.logs.planted import Traffic, in_api
from tests.logs.shapes import RECORDED
from tests.server.harness import scripted_generator, serving
from toolrail.evals.audit.run import audit
from toolrail.logs.neutral import answers_in
from toolrail.server.app import create_app
from toolrail.server.service import Settings

APIS = {"completions": "chat", "responses": "responses", "messages": "messages"}
# With the APIs of which each keeps the tools and the whole history.
LOGGERS = {
    **dict.fromkeys(("litellm_payloads", "opentelemetry"), (*APIS.values(),)),
    **dict.fromkeys(("openllmetry", "langfuse"), ("chat", "responses")),
    **dict.fromkeys(("litellm_spans", "old_openllmetry"), ("chat",)),
}
FETCHED = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS")
SETTINGS = {
    **{f"LITELLM_LOCAL_{name}": "True" for name in (*FETCHED, "POLICY_TEMPLATES")},
    "HF_HUB_OFFLINE": "1",
    "TRACELOOP_TELEMETRY": "false",
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY",
}


def exchanges(conversations):
    """The tests' sample traffic, and then planted faults in each API, streamed and not."""
    rows, traffic = list(RECORDED), Traffic()
    for number in range(conversations):
        for row in traffic.conversation(orders=2):
            rows.append(row := in_api(row, [*APIS.values()][number % 3]))
            row["request"]["stream"] = number % 2 == 1
    for row in rows:
        ((said, _),) = answers_in(row["response"])
        calls = (f'{{"name": "{c.name}", "arguments": {c.arguments}}}' for c in said[0].calls)
        text = "\n".join(f"<tool_call>\n{call}\n</tool_call>" for call in calls) or said[0].text
        body = {name: value for name, value in row["request"].items() if name != "model"}
        yield APIS[row["route"].rpartition("/")[2]], body, text


def write_logs(logger, traffic, environment, log, recording):
    generator = scripted_generator([text for _, _, text in traffic], strict_level="off")
    path = environment / "old" if logger.startswith("old_") else ""
    with serving(create_app(generator, Settings(record=recording))) as url:
        subprocess.run(
            [environment / "bin/python", Path(__file__).with_name("client.py"), logger, url, log],
            input=json.dumps([(api, body) for api, body, _ in traffic]).encode(),
            env=os.environ | SETTINGS | {"PYTHONPATH": str(path)},
            check=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--loggers", nargs="+", choices=LOGGERS, default=LOGGERS)
    parser.add_argument("--conversations", type=int, default=24, help="0 gives the tests' samples")
    options, differing = parser.parse_args(), []
    options.out.mkdir(parents=True, exist_ok=True)
    for logger in options.loggers:
        logs = [options.out / f"{logger}{end}.jsonl" for end in ("", "-recorded")]
        for log in logs:
            log.unlink(missing_ok=True)
        traffic = [each for each in exchanges(options.conversations) if each[0] in LOGGERS[logger]]
        write_logs(logger, traffic, options.environment, *logs)
        theirs, ours = (audit([log], log.with_suffix("")).summary for log in logs)
        fields = [name for name in ours if name != "log" and ours[name] != theirs[name]]
        counts = ", ".join(f"{ours[name]} {name}" for name in ("turns", "calls", "invalid_calls"))
        print(f"{logger}: {counts}:", f"differs in {fields}" if fields else "the same audit")
        differing += fields
    sys.exit(bool(differing))


if __name__ == "__main__":
    main()
