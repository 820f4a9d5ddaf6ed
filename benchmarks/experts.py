"""The tuning recipe with its three fixes and without them, and what each merge keeps.

python benchmarks/experts.py --out results/experts

It tunes SmolLM2-135M-Instruct on the invented traffic of examples/tuning. Each measure is of greedy
answers to held-out items, against the supervised model's. The same command resumes.
"""

import argparse
import json
import logging
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from toolrail.evals.blocks import percent, signed
from toolrail.evals.statistics import bootstrap, fields, mean, paired, rate
from toolrail.files import Json, write_atomically
from toolrail.tune.analysis.run import analyze
from toolrail.tune.config import Config, read_config
from toolrail.tune.evaluation import assess_model
from toolrail.tune.items import AXES, Item, read_items, split_benchmark, write_items
from toolrail.tune.merging.experts import merge_experts
from toolrail.tune.merging.run import merge
from toolrail.tune.quality import Overlap, words
from toolrail.tune.scoring import Assessment
from toolrail.tune.training.monitors import MONITORS
from toolrail.tune.training.progress import histories
from toolrail.tune.training.run import train

EXAMPLE = Path(__file__).parents[1] / "examples" / "tuning"
SUPERVISED_ITEMS = 160
"""Of each axis. They are learnt to a plateau, and GRPO has other items."""
EARLY_STEPS = 25
"""After the plateau GRPO adds too little on calls to take a share of, so a run forks here too."""
MERGES = {"paper's SLERP": [], "sum": ["sum"]}
WITHOUT_FIXES = {
    "instructions": {"quality_gate": False},
    "calls": {"text_share": 0},
    "general": {"length_penalty": False, "kl": 0.001},
}


class Hackable(Overlap):
    """Rewards the general axis by recall, which padding raises, as it does a judge's verdict."""

    def score(self, items: Sequence[Item], texts: Sequence[str]) -> list[float]:
        scores = super().score(items, texts)
        for at, (item, text) in enumerate(zip(items, texts, strict=True)):
            if item.axis == "general" and item.reference:
                wanted = words(item.reference.content)
                scores[at] = (wanted & words(text)).total() / wanted.total()
        return scores


def changed(settings: Json, changes: Json) -> Json:
    return settings | {
        key: changed(settings[key], value) if isinstance(value, dict) else value
        for key, value in changes.items()
    }


def variant(config: Config, **changes: object) -> Config:
    return Config.model_validate(changed(config.model_dump(), changes))


def analysed(out: Path) -> Config:
    traffic = out / "traffic.jsonl"
    example = variant(read_config(EXAMPLE / "small.toml"), out=out, analyze={"traffic": [traffic]})
    if not example.benchmark_path.exists():
        subprocess.run([sys.executable, EXAMPLE / "traffic.py", traffic, "1500"], check=True)
        analyze(example.analyze, example.data_folder)
    return variant(example, train={"joint": {"steps": 0}})


def trained(example: Config, name: str, changes: Json, start: Config | None = None) -> Config:
    """A supervised run; or, from the model of one, a run of experts on other items."""
    if start:
        model, stages = str(start.model_folder("sft")), {"sft": {"steps": 0}}
        part = slice(SUPERVISED_ITEMS, None)
    else:
        model, stages = example.model, {axis: {"steps": 0} for axis in AXES}
        part = slice(SUPERVISED_ITEMS)
    config = variant(example, out=example.out / name, model=model, train=stages | changes)
    for axis in AXES:
        write_items(config.training_path(axis), read_items(example.training_path(axis))[part])
    write_items(config.benchmark_path, read_items(example.benchmark_path))
    train(config, quality=Hackable())
    return config


def assessed(config: Config, model: Path | str, axis: str) -> list[Assessment]:
    _, held_out = split_benchmark(read_items(config.benchmark_path), config.evaluate.search_share)
    items = [item for item in held_out if item.axis == axis]
    return assess_model(str(model), items, config, Overlap(), config.evaluation_folder)


def exploits(fixed: Config, unfixed: Config) -> Json:
    found = {}
    for axis, monitor in zip(AXES, MONITORS, strict=True):
        models = {"supervised": fixed.model}
        models |= {"without": unfixed.model_folder(axis), "with": fixed.model_folder(axis)}
        answers = {name: assessed(fixed, model, axis) for name, model in models.items()}
        failed = {
            name: {a.item.id: fails for a in each if (fails := monitor.fails(a)) is not None}
            for name, each in answers.items()
        }
        found[monitor.title] = {
            name: {
                **fields(rate=rate(each.values())),
                **fields(score=mean([a.benchmark_score for a in answers[name]])),
                **paired(failed["supervised"], each),
            }
            for name, each in failed.items()
        }
    return found


def merges(config: Config) -> dict[str, Path]:
    folders = {name: config.out / "merges" / name for name in MERGES}
    for name, folder in folders.items():
        if not folder.exists():
            folder.parent.mkdir(exist_ok=True)
            merge([config.model_folder(axis) for axis in AXES], folder, MERGES[name])
    return folders


def gains(config: Config, axes: Sequence[str]) -> Json:
    """On each axis: every model's score, and its share of what that axis's expert gained."""
    found, models = {}, merges(config)
    for axis in axes:
        compared = {"supervised": config.model, "expert": config.model_folder(axis), **models}
        scores = {
            name: {each.item.id: each.benchmark_score for each in assessed(config, model, axis)}
            for name, model in compared.items()
        }
        start, expert = (list(scores[name].values()) for name in ("supervised", "expert"))
        found[axis] = {}
        for name, each in scores.items():
            rows = list(zip(start, expert, each.values(), strict=True))
            kept = bootstrap(rows, lambda start, expert, own: (own - start) / (expert - start))
            found[axis][name] = {
                **fields(score=mean(list(each.values())), kept=kept),
                **paired(scores["supervised"], each),
            }
    return found


def show(summary: Json) -> None:
    for title, models in summary["exploits"].items():
        for name, each in models.items():
            print(f"{title}, {name}: {percent(each, 'rate')}; rise {signed(each)}")
    for fork, axes in summary["gains"].items():
        for axis, models in axes.items():
            for name, each in models.items():
                gain = f"gain {signed(each)}; keeps {percent(each, 'kept')}"
                print(f"{fork}, {axis}, {name}: {percent(each, 'score')}; {gain}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, required=True)
    out = parser.parse_args().out.resolve()
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("toolrail").setLevel(logging.INFO)
    example = analysed(out)
    supervised = trained(example, "supervised", {})
    fixed = trained(example, "fixed", {}, supervised)
    unfixed = trained(example, "unfixed", WITHOUT_FIXES, supervised)
    brief = trained(example, "brief", {"sft": {"steps": EARLY_STEPS}})
    early = trained(example, "early", {}, brief)
    summary = {
        "exploits": exploits(fixed, unfixed),
        "gains": {"plateau": gains(fixed, AXES), "early": gains(early, ["calls"])},
        "search": merge_experts(fixed)["search"],
        "training": {each.out.name: histories(each) for each in (supervised, fixed, unfixed)},
    }
    write_atomically(out / "summary.json", json.dumps(summary, indent=2))
    show(summary)


if __name__ == "__main__":
    main()
