"""The stages, on a tiny random model."""

import asyncio
import shutil
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file
from transformers import Trainer, TrainingArguments
from trl import GRPOConfig

from tests.evals.scripted import endpoint, toolrail
from tests.server.harness import END, make_tokenizer, scripted_generator
from tests.tune.runs import LAMP_ON, SETS, calling, instruction, prepared, save_model, task
from tests.tune.test_judge import labels, preferring
from toolrail.chat.prompt import Prompter
from toolrail.errors import RunError
from toolrail.formats.families import FORMATS
from toolrail.tune.comparison import compare
from toolrail.tune.items import AXES, UNREADABLE, Answer, write_items
from toolrail.tune.training import progress
from toolrail.tune.training.monitors import alarms, ends
from toolrail.tune.training.planning import plan
from toolrail.tune.training.run import train
from toolrail.tune.training.turns import Turns
from toolrail.vocabulary import Vocabulary

NO_SFT = {"train.sft.steps": 0}
ONE_AXIS = ["instructions"]


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr(progress, "plot", lambda *_: None)


def weights(config, stage):
    (path,) = config.model_folder(stage).glob("*.safetensors")
    return load_file(path)


def test_the_prompt_is_the_servers_even_where_the_template_drops_tools(tmp_path):
    turn = "'<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n'"
    tokenizer = make_tokenizer(f"{{% for m in messages %}}{{{{ {turn} }}}}{{% endfor %}}assistant")
    tokenizer.save_pretrained(tmp_path)
    vocabulary, item = Vocabulary.from_tokenizer(tokenizer), calling(f"Lamp on.{END}")
    prompter = Prompter(tokenizer, vocabulary, format="hermes")
    generator = scripted_generator("Done.", model=(vocabulary, prompter))

    async def serve():
        return [event async for event in generator.generate(item.turn_request())]

    asyncio.run(serve())
    prompt = Turns(str(tmp_path), "hermes").prompt(item).tokens
    assert prompt == list(generator.runtime.jobs[-1].prompt)
    assert '"fan"' in tokenizer.decode(prompt)


@pytest.mark.parametrize("format", FORMATS)
def test_a_reference_reads_back_as_it_was_written(base_model, format):
    turns, item = Turns(str(base_model), format), SETS["calls"][0]
    prompt = turns.prompt(item)
    twice = Answer(calls=LAMP_ON.calls * 2)
    for answer in filter(turns.can_write, [LAMP_ON, twice, Answer(content="It is on.")]):
        tokens = turns.write(prompt, answer)
        assert tokens[-1] == turns.tokenizer.eos_token_id
        assert turns.read(item, prompt, tokens) == answer


def test_a_botched_call_is_not_read_as_words(base_model):
    turns, item = Turns(str(base_model)), SETS["calls"][2]
    tokens = turns.tokenizer.encode('<tool_call>\n{"nam')
    assert turns.read(item, turns.prompt(item), tokens).calls == (UNREADABLE,)


@pytest.mark.parametrize("share_prefixes", [False, True])
def test_grpo_raises_the_reward(tmp_path, base_model, share_prefixes):
    settings = {
        "train.share_prefixes": share_prefixes,
        "train.checkpoint_steps": 100,
        "train.lora_rank": 8,
        "train.instructions.steps": 16,
        "train.grpo.rollouts": 16,
        "train.grpo.micro_batch": 32,
        "train.grpo.max_tokens": 2,
    }
    config = prepared(tmp_path, base_model, NO_SFT | settings, ONE_AXIS)
    write_items(config.training_path("instructions"), [instruction("Use capital letters.")])
    train(config)
    early, late = ends(progress.histories(config)["instructions"], "reward")
    assert late > early + 0.25


def test_an_interrupted_run_ends_as_an_unbroken_one(tmp_path, base_model, monkeypatch):
    settings = {"train.instructions.steps": 3, "train.grpo.mini_batch": 1}
    whole, broken = (prepared(tmp_path / name, base_model, settings, ONE_AXIS) for name in "ab")
    train(whole)
    drawn = []

    def interrupt(histories, _):
        drawn.append({name: len(history) for name, history in histories.items()})
        if drawn[-1] in ({"sft": 1}, {"sft": 2, "instructions": 2}):
            raise KeyboardInterrupt

    monkeypatch.setattr(progress, "plot", interrupt)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train(broken)
    (broken.out / "checkpoints/instructions/checkpoint-6").mkdir()  # As if cut while saving.
    train(broken)
    assert [each.get("instructions") for each in drawn] == [None, None, 1, 2, 3]
    assert progress.histories(broken) == progress.histories(whole)
    torch.testing.assert_close(weights(broken, "instructions"), weights(whole, "instructions"))
    assert any(w.any() for name, w in weights(whole, "instructions").items() if "lora_B" in name)

    changed = prepared(
        tmp_path / "a", base_model, settings | {"train.instructions.kl": 1}, ONE_AXIS
    )
    with pytest.raises(RunError, match="instructions is from other settings or data"):
        train(changed)
    shutil.rmtree(whole.model_folder("sft"))
    with pytest.raises(RunError, match="delete what was trained on it: instructions"):
        train(whole)


def test_a_moved_run_resumes_on_the_same_weights_only(tmp_path, base_model):
    first, moved = tmp_path / "first", tmp_path / "moved"
    shutil.copytree(base_model, first / "model")
    axes = ["instructions", "general"]
    train(prepared(first, "model", NO_SFT, axes), ["instructions"])
    first.rename(moved)
    config = prepared(moved, "model", NO_SFT, axes)
    train(config, axes)
    moved = moved.rename(tmp_path / "again")
    config = prepared(moved, "model", NO_SFT, axes)
    toolrail("tune", "merge", "--config", moved / "tune.toml")
    assert (config.model_folder("merged") / "model.safetensors").exists()

    save_model(moved / "other", attention_bias=True)
    with pytest.raises(RunError, match="instructions is from other settings or data"):
        train(prepared(moved, "other", NO_SFT, axes))


@pytest.mark.parametrize(
    ("settings", "changed"),
    [
        ({"train.grpo.micro_batch": 2, "train.grpo.trainer.use_vllm": True}, []),
        ({"train.grpo.trainer.epsilon": 0.1}, [*AXES, "joint"]),
        ({"train.general.length_penalty": False}, ["general", "joint"]),
        ({"judge.url": "http://127.0.0.1:1/v1"}, ["instructions", "general", "joint"]),
        ({"train.sft.learning_rate": 0.5}, ["sft", *AXES, "joint"]),
    ],
)
def test_a_setting_makes_stale_just_the_stages_it_affects(tmp_path, base_model, settings, changed):
    turns = Turns(str(base_model))
    before, after = (plan(prepared(tmp_path, base_model, each), turns) for each in ({}, settings))
    assert [
        new.name for old, new in zip(before, after, strict=True) if old.key != new.key
    ] == changed


def test_a_benchmark_request_is_never_trained_on(tmp_path, base_model):
    config = prepared(tmp_path, base_model)
    write_items(config.benchmark_path, [SETS["calls"][1].model_copy(update={"id": "other"})])
    for step in (train, compare):
        with pytest.raises(RunError, match="item Light! is in the benchmark too"):
            step(config)


def test_a_judge_gives_the_rewards_and_the_benchmarks_scores(tmp_path, base_model):
    labels(tmp_path, *[("x", "long", "a"), ("long", "x", "b")] * 10)
    with endpoint(preferring(lambda text: -len(text))) as judge:
        settings = {"judge.url": judge.url, "judge.labels": "labels.jsonl"}
        config = prepared(tmp_path, base_model, NO_SFT | settings, ["general"])
        write_items(config.training_path("general"), [task("Well?", "a" * 200)])
        write_items(config.benchmark_path, [task("Now?", "a" * 200)])
        train(config)
        summary, asked = compare(config).summary, len(judge.received)
        assert compare(config).summary == summary
        assert len(judge.received) == asked
    # No word is shared with the reference, so only the judge can have liked these answers.
    assert progress.histories(config)["general"][0]["reward"] > 0.5
    assert summary["axes"]["general"]["models"]["general"]["score"] > 0.9
    assert summary["calibration"]["agreement"] == 1


def test_without_lora_every_weight_is_trained(tmp_path, base_model):
    settings = NO_SFT | {"train.lora_rank": 0, "train.dtype": "bfloat16"}
    config = prepared(tmp_path, base_model, settings)
    train(config, ["instructions"])
    before, after = load_file(base_model / "model.safetensors"), weights(config, "instructions")
    assert not any(torch.equal(before[name].float(), after[name]) for name in before)
    assert list(progress.histories(config)) == ["instructions"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.grpo.trainer.use_vlm": True}, "train.grpo.trainer.use_vlm: GRPOConfig has no"),
        ({"train.grpo.trainer.beta": 0}, "set from the config file's own keys"),
        ({"train.grpo.trainer.chat_template_kwargs.a": 1}, "each request's own"),
        ({"train.grpo.micro_batch": 3}, "micro-batches of 3"),
        ({"train.max_prompt_tokens": 5}, "over train.max_prompt_tokens"),
        ({"format": "morse"}, "morse"),
    ],
)
def test_a_mistake_is_found_before_any_stage_runs(tmp_path, base_model, settings, message):
    config = prepared(tmp_path, base_model, settings)
    with pytest.raises(RunError, match=message):
        train(config)
    assert not config.model_folder("sft").exists()


@pytest.mark.parametrize(("long", "refused"), [(1, False), (2, True)])
def test_only_a_small_share_of_prompts_may_be_dropped(tmp_path, base_model, long, refused):
    config = prepared(tmp_path, base_model, {"train.max_prompt_tokens": 300}, ["general"])
    items = [task(f"{n} {'x y ' * 400 * (n < long)}", "Fine.") for n in range(10)]
    write_items(config.training_path("general"), items)
    with pytest.raises(RunError, match="2 of 10 prompts") if refused else nullcontext():
        plan(config, Turns(str(base_model)))


def test_sft_does_not_teach_away_reasoning_unasked(tmp_path, base_model):
    turn = "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}"
    make_tokenizer(turn + "{{ '<think>\\n' if add_generation_prompt }}").save_pretrained(tmp_path)
    turns, asked = Turns(str(tmp_path), "hermes"), prepared(tmp_path, base_model, axes=ONE_AXIS)
    assert plan(asked, turns)[0].name == "sft"
    with pytest.raises(RunError, match="no reasoning"):
        plan(asked.model_copy(update={"train": type(asked.train)()}), turns)


def test_several_gpus_need_a_launcher(tmp_path, base_model, monkeypatch):
    monkeypatch.setattr(TrainingArguments, "n_gpu", 2)
    with pytest.raises(RunError, match="accelerate launch"):
        train(prepared(tmp_path, base_model))
    assert not (tmp_path / "out/checkpoints/sft").exists()


def test_processes_that_would_share_a_batch_are_refused(tmp_path, base_model, monkeypatch):
    monkeypatch.setenv("PARALLELISM_CONFIG_CP_SIZE", "2")  # As Accelerate's launcher sets it.
    with pytest.raises(RunError, match="would shrink every batch"):
        train(prepared(tmp_path, base_model))


@pytest.mark.parametrize(
    ("deepspeed", "message"),
    [
        ({"zero_optimization": {"stage": 3}}, "zero3_save_16bit_model"),
        ({"tensor_parallel": {"autotp_size": 2}}, "would shrink every batch"),
    ],
)
def test_a_later_stages_deepspeed_is_refused_before_the_first(
    tmp_path, base_model, monkeypatch, deepspeed, message
):
    post_init = GRPOConfig.__post_init__

    def under_deepspeed(arguments):
        post_init(arguments)
        arguments.deepspeed_plugin = SimpleNamespace(deepspeed_config=deepspeed)

    monkeypatch.setattr(GRPOConfig, "__post_init__", under_deepspeed)
    config = prepared(tmp_path, base_model)
    with pytest.raises(RunError, match=message):
        train(config)
    assert not config.model_folder("sft").exists()


def test_checkpoints_outlive_a_save_without_weights(tmp_path, base_model, monkeypatch):
    save = Trainer.save_model

    def save_sharded(trainer, folder, **options):
        save(trainer, folder, **options)
        if folder.endswith("final"):
            (Path(folder) / "model.safetensors").unlink()

    monkeypatch.setattr(Trainer, "save_model", save_sharded)
    config = prepared(tmp_path, base_model, {"train.lora_rank": 0})
    with pytest.raises(RunError, match="saved no weights"):
        train(config, ["sft"])
    assert (config.out / "checkpoints/sft/checkpoint-2/model.safetensors").exists()
    assert not config.model_folder("sft").exists()


def test_a_stored_record_is_read_and_raises_its_alarm(tmp_path, base_model):
    config = prepared(tmp_path, base_model)
    config.model_folder("calls").mkdir(parents=True)
    sample = Path(__file__).parent / "samples" / "training-v1.json"
    shutil.copy(sample, config.model_folder("calls") / "training.json")
    first, last = progress.histories(config)["calls"]
    assert not alarms([first, last])
    (alarm,) = alarms([first] * 10 + [last] * 10)
    assert alarm.startswith("Over-calling is rising: 75%")
