"""`toolrail.load` and its model, over the scripted runtime and a scripted upstream."""

import asyncio
import enum
import gc
import subprocess
import sys
import threading
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field, field_validator

import toolrail
from tests.gateway.faulty import FaultyUpstream, Say
from tests.server.chatting import LAMP
from tests.server.harness import call_text, scripted_generator, serving, wait_until


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


class Refund(BaseModel):
    amount: int = Field(le=100)

    @field_validator("amount")
    @classmethod
    def _is_lucky(cls, amount):
        if amount == 13:
            raise ValueError("13 is unlucky")
        return amount


def ship(day: date, speed: Speed = Speed.SLOW):
    return day, speed


def divide(a: int, b: int):
    return {"quotient": a / b}


async def add(a: int, b: int):
    await asyncio.sleep(0)
    return a + b


def scripted(script, **options):
    generator = scripted_generator(script, **options)
    return toolrail.Model(generator), generator.runtime


@pytest.fixture(params=["blocking", "async", "blocking inside a loop"])
def use(request):
    """Calls a method in one of the ways that programs and notebooks do."""

    def call(model, method, *args, **options):
        async def in_loop():
            if request.param == "async":
                return await getattr(model, f"a{method}")(*args, **options)
            return getattr(model, method)(*args, **options)

        if request.param == "blocking":
            return getattr(model, method)(*args, **options)
        return asyncio.run(in_loop())

    return call


def test_a_call_runs_with_the_functions_own_types(use):
    model, runtime = scripted(call_text("ship", {"day": "2031-02-03", "speed": "fast"}))
    (call,) = use(model, "chat", "Ship it.", [ship, LAMP], temperature=0.5).calls
    assert (call.name, call.arguments) == ("ship", {"day": "2031-02-03", "speed": "fast"})
    assert call.run() == (date(2031, 2, 3), Speed.FAST)
    assert runtime.jobs[-1].sampling.temperature == 0.5


def test_a_class_is_built_and_a_definition_cannot_run():
    model, _ = scripted(call_text("Refund", {"amount": 5}) + "\n" + call_text("lamp", {"on": True}))
    refund, lamp = model.chat("Go.", [Refund, LAMP]).calls
    assert refund.run() == Refund(amount=5)
    with pytest.raises(TypeError, match="lamp was given as a definition"):
        lamp.run()


def test_a_conflict_is_declined_or_raised():
    model, _ = scripted(call_text("Refund", {"amount": 250}))
    reply = model.chat("Refund 250.", [Refund])
    assert reply.calls == [] and "at most 100" in reply.content
    assert [(c.pointer, c.wanted, c.outcome) for c in reply.conflicts] == [
        ("/amount", 250, "declined")
    ]
    with pytest.raises(toolrail.ConflictError, match="at most 100"):
        model.chat("Refund 250.", [Refund], on_conflict="error")


def test_a_reply_holds_the_conversation_to_go_on_from():
    model, runtime = scripted(["Hello, Ada.", "Ada."])
    asked = [{"role": "user", "content": "I am Ada."}]
    first = model.chat(asked)
    assert model.chat([*first.messages, {"role": "user", "content": "Who?"}]).content == "Ada."
    assert "I am Ada." in runtime.prompt and "Hello, Ada." in runtime.prompt
    assert len(asked) == 1


def test_run_sends_back_results_and_exceptions(use):
    calls = [("divide", {"a": 1, "b": 0}), ("divide", {"a": 1, "b": 2}), ("add", {"a": 2, "b": 3})]
    model, runtime = scripted([*(call_text(*call) for call in calls), "Done."])
    reply = use(model, "run", "Work.", [divide, add], tool_choice="required")
    assert reply.content == "Done."
    assert [(m["content"], m.get("is_error")) for m in reply.messages if m["role"] == "tool"] == [
        ("ZeroDivisionError: division by zero", True),
        ('{"quotient":0.5}', None),
        ("5", None),
    ]
    assert "ZeroDivisionError: division by zero" in runtime.prompt
    assert reply.usage.completion_tokens == runtime.steps


def test_run_stops_at_its_limit_without_running_a_call_that_no_turn_would_see(use):
    ran = []

    def knock():
        ran.append("knock")

    model, _ = scripted(call_text("knock", {}))
    with pytest.raises(toolrail.UnfinishedError, match="after 3 turns") as raised:
        use(model, "run", "Knock.", [knock], max_turns=3)
    assert len(ran) == 2 and len(raised.value.reply.calls) == 1
    with pytest.raises(toolrail.UnfinishedError, match="token limit"):
        use(model, "run", "Knock.", [knock], max_tokens=3)


def test_run_keeps_a_tool_on_the_callers_thread_and_lets_it_use_the_model():
    threads = []

    def note():
        threads.append(threading.current_thread())

    async def consult():
        return model.chat("Inner.").content

    model, _ = scripted([call_text("note", {}), call_text("consult", {}), "Advice.", "Done."])
    assert model.run("Go.", [note, consult]).messages[-2]["content"] == "Advice."
    assert threads == [threading.current_thread()]


def test_extract_gives_the_type(use):
    assert use(scripted('{"amount": 40}')[0], "extract", "40", Refund) == Refund(amount=40)
    assert use(scripted('["2031-02-03"]')[0], "extract", "Then.", list[date]) == [date(2031, 2, 3)]


@pytest.mark.parametrize(("amount", "rule"), [(250, "at most 100"), (13, "13 is unlucky")])
def test_extract_names_the_rule_in_its_way(amount, rule):
    model, _ = scripted(f'{{"amount": {amount}}}')
    with pytest.raises(toolrail.ConflictError, match=rule) as raised:
        model.extract(f"Refund {amount}.", Refund)
    (conflict,) = raised.value.conflicts
    assert (conflict.pointer, conflict.wanted) == ("/amount", amount) and rule in conflict.rule


def test_extract_gives_a_value_that_masks_chose_only_if_asked_to():
    model, _ = scripted('{"amount": 250}')
    with pytest.raises(toolrail.ConflictError, match="at most 100"):
        model.extract("No amount is given.", Refund)
    assert model.extract("No amount is given.", Refund, on_conflict="force").amount <= 100


def test_extract_never_reads_a_cut_answer():
    with pytest.raises(toolrail.BudgetError):
        scripted("123456")[0].extract("123456", int, max_tokens=3)


def test_a_stream_gives_text_in_pieces_and_then_the_calls():
    model, _ = scripted("One moment.\n" + call_text("divide", {"a": 4, "b": 2}))

    async def read(stream):
        return [piece async for piece in stream]

    for reader in (list, lambda stream: asyncio.run(read(stream))):
        stream = model.stream("Divide.", [divide])
        pieces = reader(stream)
        assert len(pieces) > 1 and "".join(pieces) == stream.reply.content == "One moment."
        assert stream.reply.calls[0].run() == {"quotient": 2}


def test_leaving_a_stream_or_cancelling_a_turn_stops_the_model():
    model, runtime = scripted("word " * 10_000, delay=0.01)
    for _ in model.stream("Talk."):
        assert runtime.running == 1
        break
    wait_until(lambda: runtime.running == 0)

    async def cancel():
        turn = asyncio.create_task(model.achat("Talk."))
        await asyncio.to_thread(wait_until, lambda: runtime.running == 1)
        turn.cancel()

    asyncio.run(cancel())
    wait_until(lambda: runtime.running == 0)


def test_closing_or_dropping_a_model_closes_its_runtime():
    model, runtime = scripted("Hi.")
    with model:
        assert model.chat("Hi.").content == "Hi."
    assert runtime.closed
    with pytest.raises(RuntimeError, match="closed"):
        model.chat("Hi.")
    model, runtime = scripted("Hi.")
    del model
    gc.collect()
    wait_until(lambda: runtime.closed)


@pytest.mark.parametrize(
    ("mistake", "error", "cause"),
    [
        (lambda m: m.chat("Hi.", temprature=0), TypeError, "temprature"),
        (lambda m: m.chat("Hi.", stream=True), TypeError, "stream"),
        (lambda m: m.chat("Hi.", temperature=9), toolrail.RequestError, "temperature"),
        (lambda m: m.chat(["Hi."]), TypeError, "list of messages"),
        (lambda m: m.chat("Hi.", divide), toolrail.SchemaError, "list of tools"),
        (lambda m: m.run("Hi.", [LAMP]), TypeError, "function for lamp"),
        (lambda m: m.run("Hi.", max_turns=0), ValueError, "max_turns"),
        (lambda m: m.stream("Hi.").reply, RuntimeError, "read to its end"),
        (lambda m: toolrail.load("any", runtime="nope"), ValueError, "unknown runtime"),
        (lambda m: toolrail.load("any", api_key="key"), ValueError, "server's URL"),
        (lambda m: toolrail.load("ftp://127.0.0.1/v1"), ValueError, "must start with http"),
    ],
)
def test_a_mistake_is_named(mistake, error, cause):
    with pytest.raises(error, match=cause):
        mistake(scripted("Hi.")[0])


def test_a_url_is_an_upstream_whose_calls_are_checked():
    upstream = FaultyUpstream()
    upstream.follow(Say(calls=[("divide", {"a": "6", "b": 3})]))
    with serving(upstream.app) as url, toolrail.load(url, api_key="secret-key") as model:
        reply = model.chat("Divide.", [divide])
    assert reply.calls[0].arguments == {"a": 6, "b": 3}
    assert [conflict.outcome for conflict in reply.conflicts] == ["repaired"]
    assert upstream.bodies[0]["model"] == model.name == "faulty"
    assert upstream.headers[0]["authorization"] == "Bearer secret-key"


def test_a_url_needs_no_extra_and_a_local_model_names_its_extra():
    program = """
import sys, toolrail
assert not {"pydantic", "httpx", "toolrail.model"} & set(sys.modules)
sys.modules.update(dict.fromkeys(["torch", "transformers", "tokenizers", "fastapi", "jinja2"]))
print(toolrail.load(sys.argv[1]).chat("Hello.").content)
toolrail.load("some/model")
"""
    with serving(FaultyUpstream().app) as url:
        done = subprocess.run([sys.executable, "-c", program, url], capture_output=True, text=True)
    assert done.stdout == "Hi.\n", done.stderr
    assert done.stderr.endswith("needs transformers; run: pip install 'toolrail[serve]'\n")


def test_a_decimal_keeps_the_digits_that_a_float_would_round():
    def pay(amount: Decimal, rate: float, memo, **fees: Decimal):
        return amount, rate, memo, fees

    long = "1.000000000000000001"
    members = ", ".join(f'"{key}": {long}' for key in ("amount", "rate", "memo", "gas"))
    model, _ = scripted([call_text("pay", {}).replace("{}", f"{{{members}}}"), f"[{long}, 2.5]"])
    (call,) = model.chat("Pay.", [pay]).calls
    assert call.run() == (Decimal(long), 1.0, 1.0, {"gas": Decimal(long)})
    assert model.extract("Sums.", list[Decimal]) == [Decimal(long), Decimal("2.5")]


def test_run_reads_generators_and_survives_what_a_future_cannot_hold(use):
    def first():
        return next(iter(()))

    def rows():
        yield 1
        raise KeyError("lost")

    async def pages():
        yield "one"

    tools = [first, rows, pages]
    model, _ = scripted([*(call_text(tool.__name__, {}) for tool in tools), "Done."])
    results = [m for m in use(model, "run", "Go.", tools).messages if m["role"] == "tool"]
    assert [result.get("is_error") for result in results] == [True, True, None]
    for result, text in zip(results, ["StopIteration", "KeyError: 'lost'", '["one"]'], strict=True):
        assert text in result["content"]
