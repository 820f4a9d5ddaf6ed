"""The playground, in a real browser, over the scripted model."""

import json
import shlex
import shutil
from contextlib import ExitStack
from dataclasses import replace

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.gateway.faulty import FaultyUpstream, Say
from tests.server.chatting import LAMP, calls_of, tool
from tests.server.harness import call_text, scripted_generator, serving, wait_until
from toolrail.gateway import Endpoint, Gateway
from toolrail.server.app import create_app
from toolrail.server.service import Settings

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")

REFUND = tool("refund", {"amount": {"type": "integer", "maximum": 100}})
MARKUP = "<img src=x onerror=alert(1)><b>bold</b></pre><script>alert(2)</script>"


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Opens the page of a new server, and fails on a script error or a request to elsewhere."""
    faults = []

    def visit(generator, settings=None, **context):
        root = stack.enter_context(serving(create_app(generator, settings))).removesuffix("v1")
        page = stack.enter_context(
            browser.new_context(reduced_motion="reduce", **context)
        ).new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(root) or faults.append(sent.url))
        page.goto(root)
        return page

    with ExitStack() as stack:
        yield visit
    assert faults == []


def send(page, text, tools):
    page.locator("#tools").fill(json.dumps(tools))
    page.locator("#message").fill(text)
    page.keyboard.press("Enter")
    return page.locator(".unconstrained").last, page.locator(".delivered").last


def copied(page, language):
    page.get_by_text(f"Copy as {language}").last.click()
    expect(page.locator("#code-dialog")).to_be_visible()
    code = page.locator("#code").text_content()
    page.keyboard.press("Escape")
    return code


def test_an_example_makes_a_clean_call_in_one_click_and_takes_its_result(visit):
    call = call_text("get_weather", {"city": "Oslo", "unit": "celsius"})
    generator = scripted_generator(lambda prompt: "It is cold." if "-7" in prompt else call)
    undrafted = generator.runtime.generate

    async def drafted(job):
        async for step in undrafted(job):
            yield replace(step, drafted=generator.runtime.text([step.token]) == "</tool_call>")

    generator.runtime.generate = drafted
    page = visit(generator)
    page.locator("#example-cards button").first.click()
    expect(page.locator(".verdict")).to_have_text(["Valid call", "Valid call"])
    expect(page.locator(".delivered .call dd")).to_have_text(['"Oslo"', '"celsius"'])
    expect(page.locator(".delivered .tokens .drafted")).to_have_text("</tool_call>")
    expect(page.locator(".delivered .timing")).to_contain_text("masking")
    expect(page.locator("#enforcement .badge")).to_have_text("exact")

    expect(page.get_by_label("Result of get_weather")).to_be_focused()
    page.keyboard.type("-7")
    page.keyboard.press("Enter")
    expect(page.locator(".delivered .said")).to_have_text("It is cold.")
    assert "tool\n-7" in generator.runtime.prompt


def test_a_conflict_is_shown_beside_the_invalid_call_and_fits_a_phone(visit):
    call = call_text("refund", {"amount": 250})
    generator = scripted_generator(lambda prompt: "Less?" if "at most 100" in prompt else call)
    page = visit(generator, viewport={"width": 360, "height": 700}, color_scheme="dark")
    unconstrained, delivered = send(page, "Refund 250.", [REFUND])
    expect(page.locator(".verdict")).to_have_text(["Invalid call", "Call declined"])
    expect(unconstrained.locator(".call dd")).to_have_text("250")
    expect(unconstrained.locator(".fault")).to_contain_text("at most 100")
    conflict = ["refund/amount = 250", "maximum: must be at most 100", "declined"]
    expect(delivered.locator(".conflict dd")).to_have_text(conflict)
    expect(delivered.locator(".tokens .refused")).to_have_text("0")
    expect(page.locator(".delivered .call, .results")).to_have_count(0)
    assert page.locator("html").evaluate("html => html.scrollWidth") == 360

    page.locator("#examples").get_by_text("Masks alone").click()
    expect(delivered.locator(".verdict")).to_have_text("Valid, but forced")
    expect(delivered.locator(".tokens del")).to_have_count(1)


def test_a_broken_schema_is_named_and_the_other_tools_work(visit):
    page = visit(scripted_generator(call_text("lamp", {"on": True})))
    page.locator("#tools").fill('[{"name": ')
    page.locator("#message").fill("Lamp on.")
    page.keyboard.press("Enter")
    expect(page.locator("#problem")).to_contain_text("not valid JSON")
    expect(page.locator("#message")).to_have_value("Lamp on.")
    broken = tool("find", {"id": {"type": "string", "pattern": "(["}})
    _, delivered = send(page, "Lamp on.", [broken, LAMP])
    expect(page.locator("#enforcement .badge")).to_have_text(["broken", "exact"])
    expect(page.locator("#enforcement .note")).to_contain_text("/properties/id")
    expect(delivered.locator(".call strong")).to_have_text("lamp")


def test_stopping_a_stream_stops_the_model(visit):
    def script(prompt):
        return "Short." if "Again" in prompt else "word " * 1000

    generator = scripted_generator(script, delay=0.05)
    page = visit(generator)
    _, delivered = send(page, "Talk.", [])
    expect(delivered.locator(".said")).to_contain_text("word")
    page.locator("#stop").click()
    expect(page.locator(".verdict")).to_have_text(["Stopped", "Stopped"])
    wait_until(lambda: generator.runtime.running == 0)
    assert generator.runtime.steps < 1000
    send(page, "Again.", [])
    expect(delivered.locator(".said")).to_have_text("Short.")


def test_a_wrong_key_is_refused_and_copied_requests_run_without_holding_the_key(
    visit, monkeypatch, capsys
):
    generator = scripted_generator(call_text("lamp", {"on": True}))
    page = visit(generator, Settings(api_keys=["right-key"]))
    page.locator("#key").fill("wrong-key")
    page.keyboard.press("Enter")
    expect(page.locator("#key-problem")).to_have_text("The server refused that key.")
    page.locator("#key").fill("right-key")
    page.keyboard.press("Enter")
    expect(page.locator("#key-dialog")).to_be_hidden()
    page.locator("#on-conflict").select_option("error")
    text = """It's "on" at $HOME \\ true,\nplease."""
    big = tool("big", {"id": {"const": 2**63 + 1, "nullable": False}})
    _, delivered = send(page, text, [LAMP, big])
    expect(delivered.locator(".verdict")).to_have_text("Valid call")

    curl, python = copied(page, "curl"), copied(page, "Python")
    assert "right-key" not in curl + python
    _, url, *_, data = shlex.split(curl)
    request = json.loads(data)
    assert (request["messages"][0]["content"], request["tools"]) == (text, [LAMP, big])
    response = httpx.post(url, json=request, headers={"x-api-key": "right-key"})
    assert len(calls_of(response.json())) == 1
    prompt = generator.runtime.prompt
    monkeypatch.setenv("TOOLRAIL_API_KEY", "right-key")
    exec(python, {})
    assert "name='lamp'" in capsys.readouterr().out and generator.runtime.prompt == prompt


def test_markup_in_every_field_stays_text(visit):
    def script(prompt):
        value = MARKUP if "Wrong" in prompt else "ok" + MARKUP
        return f"<think>{MARKUP}</think>{MARKUP}\n" + call_text("mark", {MARKUP: value})

    generator = scripted_generator(script)
    generator.model = MARKUP
    marked = tool("mark", {MARKUP: {"enum": ["ok" + MARKUP], "format": MARKUP}}, description=MARKUP)
    page = visit(generator)
    page.locator("#system").fill(MARKUP)
    send(page, MARKUP, [marked, tool(MARKUP, {})])
    page.locator(".results textarea").fill(MARKUP)
    page.locator("#system").fill("Wrong")
    page.get_by_text("Send result").click()
    expect(page.locator(".conflict")).to_be_visible()
    fields = "#model .user .reasoning .said .call .tokens .result .conflict .fault #enforcement"
    for field in fields.split():
        expect(page.locator(field).first).to_contain_text("<img src=x onerror=alert(1)>")
    assert MARKUP in copied(page, "curl")
    expect(page.locator("img[src=x], body script, b:text('bold')")).to_have_count(0)


def test_behind_the_gateway_it_shows_the_upstreams_replies(visit):
    upstream = FaultyUpstream()
    upstream.follow(Say(calls=[("refund", {"amount": "25"})]))
    with serving(upstream.app) as url:
        page = visit(Gateway(Endpoint(url)))
        _, delivered = send(page, "Refund 25.", [REFUND])
        expect(page.locator(".verdict")).to_have_text(["Invalid call", "Valid call"])
    expect(delivered.locator(".call dd")).to_have_text("25")
    expect(delivered.locator(".conflict .badge")).to_have_text("repaired")
    expect(delivered.locator(".tokens")).to_have_text('refund {"amount": "25"}')
    expect(delivered.locator(".timing")).not_to_contain_text("masking")
    expect(page.locator("#enforcement .badge")).to_have_text("checked")
