"""The commands in turn, from a foreign log to a served merge; and training in two processes."""

import json
import os
import socket
import subprocess
import sys

import httpx
import psutil
import torch
from safetensors.torch import load_file
from typer.testing import CliRunner

from tests.evals.scripted import write_lines
from tests.logs.shapes import spend_logs
from tests.server.harness import call_text, scripted_generator, serving
from tests.tune.runs import TOOLS, prepared, request, write_config
from toolrail.cli import app
from toolrail.generation.loading import load_generator
from toolrail.server.app import create_app
from toolrail.server.service import Settings
from toolrail.tune.config import read_config
from toolrail.tune.items import AXES
from toolrail.tune.training.progress import histories
from toolrail.tune.training.run import train

WORDS = ["attic", "barn", "cellar", "den", "garage", "hall", "kitchen", "loft", "porch", "shed"]


def record(path):
    def teacher(prompt):
        return call_text("lamp", {"on": True}) if "Light" in prompt else "it is fine"

    with serving(create_app(scripted_generator(teacher), Settings(record=path))) as url:
        for word in WORDS:
            for body in (
                request(f"Light the {word}.", tools=TOOLS),
                request(f"Describe the {word} in lowercase."),
                request(f"How is the {word}?"),
            ):
                httpx.post(f"{url}/chat/completions", json=body).raise_for_status()


def tune(*arguments):
    result = CliRunner().invoke(app, ["tune", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output


def test_from_a_litellm_log_to_a_served_merge(tmp_path, base_model):
    record(recording := tmp_path / "recording.jsonl")
    rows = spend_logs(map(json.loads, recording.read_text().splitlines()))
    write_lines(tmp_path / "litellm.jsonl", rows)
    settings = {
        "analyze.traffic": ["litellm.jsonl"],
        "analyze.benchmark_share": 0.4,
        "train.checkpoint_steps": 10,
        "merge.candidates": [["paper"], [0.5, 0.3]],
    }
    path = write_config(tmp_path, base_model, settings)
    tune("analyze", path)
    tune("train", path)
    tune("merge", "--config", path)
    tune("evaluate", path)

    config = read_config(path)
    steps = {name: len(history) for name, history in histories(config).items()}
    assert steps == {"sft": 2, "instructions": 1, "calls": 1, "general": 1, "joint": 3}
    assert (config.out / "training.png").read_bytes().startswith(b"\x89PNG")
    axes = json.loads((config.evaluation_folder / "summary.json").read_text())["axes"]
    assert {axis: list(each["models"]) for axis, each in axes.items()} == {
        axis: ["base", *steps, "merged"] for axis in AXES
    }
    assert [each["items"] for each in axes.values()] == [3, 3, 3]

    merged = config.model_folder("merged")
    sft, mixed = (load_file(f / "model.safetensors") for f in (config.model_folder("sft"), merged))
    assert any(not torch.allclose(sft[name], mixed[name]) for name in sft)
    masked = {"on_budget": "close", "on_conflict": "force"}  # The weights are nearly random.
    forced = {"tool_choice": "required", "max_tokens": 80, "seed": 0, "toolrail": masked}
    with serving(create_app(load_generator(str(merged)))) as url:
        body = request("Light the hall.", tools=TOOLS, **forced)
        reply = httpx.post(f"{url}/chat/completions", json=body, timeout=60).json()
    function = reply["choices"][0]["message"]["tool_calls"][0]["function"]
    assert function["name"] in ("lamp", "fan")
    assert json.loads(function["arguments"]) in ({"on": True}, {"on": False})


def test_two_processes_under_accelerate(tmp_path, base_model):
    settings = {"train.checkpoint_steps": 10, "train.instructions.steps": 2}
    one, two = (prepared(tmp_path / name, base_model, settings, ["instructions"]) for name in "ab")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    loopback = next(
        name
        for name, addresses in psutil.net_if_addrs().items()
        if any(each.address == "127.0.0.1" for each in addresses)
    )
    # Without MPI, --multi_gpu is the launcher that starts several processes, GPUs or none.
    launch = "-m accelerate.commands.launch --multi_gpu --num_processes 2"
    meeting = f"--main_process_ip 127.0.0.1 --main_process_port {port}"
    command = [sys.executable, *f"{launch} {meeting} -m toolrail.cli tune train".split()]
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": loopback}
    done = subprocess.run(
        [*command, tmp_path / "b/tune.toml"], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "on 2 processes" in done.stderr

    train(one, ["sft"])  # The same batches, so the same weights if gradients were averaged.
    alone, together = (load_file(c.model_folder("sft") / "model.safetensors") for c in (one, two))
    torch.testing.assert_close(together, alone, atol=1e-4, rtol=0)
    assert len(histories(two)["instructions"]) == 2
    adapter = load_file(two.model_folder("instructions") / "adapter_model.safetensors")
    assert all(weight.any() for weight in adapter.values())
