"""The README's examples, run as they are written wherever that needs no new environment."""

import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text(encoding="utf-8")
BLOCKS = [token for token in MarkdownIt().parse(README) if token.type == "fence"]
LIBRARY = MarkdownIt().parse((ROOT / "docs" / "library.md").read_text(encoding="utf-8"))
PROGRAMS = [block.content for block in BLOCKS if block.info == "python"]
PROGRAMS += [
    block.content for block in LIBRARY if block.type == "fence" and ".generate(" in block.content
]
COMMANDS = [
    shlex.split(line, comments=True)
    for block in BLOCKS
    if block.info == "sh"
    for line in block.content.splitlines()
]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))


def commands_of(program):
    return [arguments for first, *arguments in COMMANDS if first == program]


def run(*command):
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_example_is_of_a_kind_that_is_tested():
    assert {block.info for block in BLOCKS} == {"python", "sh"}
    assert {command[0] for command in COMMANDS} == {"make", ".venv/bin/pip", ".venv/bin/python"}


def test_make_would_start_the_server_and_the_tests():
    plans = [run("make", "--dry-run", *arguments) for arguments in commands_of("make")]
    serve, test = plans
    assert "bin/toolrail serve" in serve
    assert "bin/pytest" in test


def test_what_is_installed_is_what_the_tests_run_with():
    for verb, *packages in commands_of(".venv/bin/pip"):
        assert verb == "install"
        assert set(packages) <= set(PROJECT["dependency-groups"]["test"])
    extras = set(re.findall(r'pip install "\.\[(\S+)\]"', README))
    assert extras and extras <= set(PROJECT["project"]["optional-dependencies"])


@pytest.mark.model
@pytest.mark.parametrize("program", PROGRAMS, ids=range(len(PROGRAMS)))
def test_a_program_prints_what_its_comments_say(program):
    promised = re.findall(r"print\(.*\)  # (.*)", program)
    assert promised
    assert run(sys.executable, "-c", program).splitlines() == promised


@pytest.mark.model
def test_the_example_agent_finishes(granite_url):
    (arguments,) = commands_of(".venv/bin/python")
    output = run(sys.executable, *arguments, "--url", granite_url)
    assert "count_stock(" in output and "order_parts(" in output
    assert "No answer after" not in output
