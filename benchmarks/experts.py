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
SUPERVISED_ONLY = {name: {"steps": 0} for name in (*AXES, "joint")}
WITHOUT_FIXES = {
    "instructions": {"quality_gate": False},
    "calls": {"text_share": 0},
    "general": {"length_penalty": False, "kl": 0.001},
    "joint": {"steps": 0},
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


def prepare(out: Path) -> tuple[Config, Config, Config]:
    """The supervised run, and two that start from its model: with the fixes, and without."""
    traffic = out / "traffic.jsonl"
    example = variant(read_config(EXAMPLE / "small.toml"), out=out, analyze={"traffic": [traffic]})
    if not example.benchmark_path.exists():
        subprocess.run([sys.executable, EXAMPLE / "traffic.py", traffic, "1500"], check=True)
        analyze(example.analyze, example.data_folder)
    supervised = variant(example, out=out / "supervised", train=SUPERVISED_ONLY)
    start = str(supervised.model_folder("sft"))
    fixed = variant(example, out=out / "fixed", model=start, train={"sft": {"steps": 0}})
    unfixed = variant(fixed, out=out / "unfixed", train=WITHOUT_FIXES)
    for axis in AXES:
        items = read_items(example.training_path(axis))
        write_items(supervised.training_path(axis), items[:SUPERVISED_ITEMS])
        for config in (fixed, unfixed):
            write_items(config.training_path(axis), items[SUPERVISED_ITEMS:])
    write_items(fixed.benchmark_path, read_items(example.benchmark_path))
    return supervised, fixed, unfixed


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


def merges(config: Config) -> tuple[dict[str, Path], list[Json]]:
    """The paper's, the best by SLERP on the search's own items, and the sum; and that search."""
    search = merge_experts(config)["search"]
    best = max((each for each in search if "sum" not in each["t"]), key=lambda each: each["mean"])
    chosen = {"paper's SLERP": [], "searched SLERP": best["t"], "sum": ["sum"]}
    folders = {name: config.out / "merges" / name for name in chosen}
    for name, folder in folders.items():
        if not folder.exists():
            folder.parent.mkdir(exist_ok=True)
            merge([config.model_folder(axis) for axis in AXES], folder, chosen[name])
    return folders, search


def gains(config: Config, models: dict[str, Path]) -> Json:
    """On each axis: every model's score, and its share of what that axis's expert gained."""
    found = {}
    for axis in AXES:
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
                "over_joint": paired(scores["joint"], each),
            }
    return found


def show(summary: Json) -> None:
    for title, models in summary["exploits"].items():
        for name, each in models.items():
            print(f"{title}, {name}: {percent(each, 'rate')}; rise {signed(each)}")
    for axis, models in summary["gains"].items():
        for name, each in models.items():
            gain = f"gain {signed(each)}; keeps {percent(each, 'kept')}"
            print(f"{axis}, {name}: {percent(each, 'score')}; {gain}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, required=True)
    out = parser.parse_args().out.resolve()
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("toolrail").setLevel(logging.INFO)
    supervised, fixed, unfixed = prepare(out)
    train(supervised)
    train(unfixed, (), Hackable())
    train(fixed, (), Hackable())
    merged, search = merges(fixed)
    summary = {
        "exploits": exploits(fixed, unfixed),
        "gains": gains(fixed, {**merged, "joint": fixed.model_folder("joint")}),
        "search": search,
        "training": {each.out.name: histories(each) for each in (supervised, fixed, unfixed)},
    }
    write_atomically(out / "summary.json", json.dumps(summary, indent=2))
    show(summary)


if __name__ == "__main__":
    main()
