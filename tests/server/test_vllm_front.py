"""The parts of the vLLM plugin that need no vLLM: who answers a request, and images as marks."""

import json
import sys
from dataclasses import replace

import pytest
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.testclient import TestClient
from starlette.middleware import Middleware

from tests.server.harness import call_text, default_model, scripted_generator
from toolrail.chat.images import IMAGE_MARK, gathering_images
from toolrail.server.app import create_app
from toolrail.server.service import Settings
from toolrail.server.vllm_plain_chat import OUR_FIELDS, PlainChatToVllm, VllmChat
from toolrail.server.vllm_plugin import install_masks
from toolrail.server.vllm_routes import CHAT_PATH, attach_routes

PARAMETERS = {"type": "object", "properties": {"sum": {"type": "integer", "maximum": 100}}}
TOOLS = [{"type": "function", "function": {"name": "pay", "parameters": PARAMETERS}}]
TAG = {"type": "structural_tag", "format": {}}
URL = "data:image/png;base64,AAAA"
IMAGE = {"type": "image_url", "image_url": {"url": URL}}
OWN_FIELDS = {"min_tokens", "continue_final_message"}
VLLM = VllmChat((OUR_FIELDS - {"thinking", "toolrail"}) | OWN_FIELDS, OWN_FIELDS, has_adapters=True)


def saying(content, role="user"):
    return [{"role": role, "content": content}]


def server(vllm=VLLM, status=200, **settings):
    """Its own chat route echoes the body."""
    app = FastAPI()

    @app.post(CHAT_PATH)
    async def stock(http: Request):
        if (body := await http.json()).get("stream"):
            return StreamingResponse([": alive\n\n", *['data: {"stock": 1}\n\n'] * 2])
        return JSONResponse({"stock": body}, status)

    attach_routes(app)
    del app.router.routes[app.routes.index(app.state.vllm_chat_route)]  # As vLLM does.
    inner = create_app(scripted_generator("{}"), Settings(is_plugin=True, **settings))
    shield = default_model()[1].encoder.shield
    inner.user_middleware.append(Middleware(PlainChatToVllm, vllm, shield))
    app.state.toolrail = inner
    return TestClient(app)


@pytest.mark.parametrize(
    ("fields", "is_vllms"),
    [
        ({"min_tokens": 3, "temperature": 0.1, "tools": []}, True),
        ({"response_format": TAG}, True),
        ({"structured_outputs": {"structural_tag": "{}", "json": None}}, True),
        ({"messages": saying("<think>", "assistant"), "continue_final_message": True}, True),
        ({"messages": "not a list"}, True),
        ({"tools": TOOLS}, False),
        ({"messages": [{"role": "system", "tools": TOOLS}, *saying("Hi")]}, False),
        ({"response_format": {"type": "json_object"}}, False),
        ({"structured_outputs": {"regex": "a"}}, False),
        ({"guided_regex": "a"}, False),
        ({"toolrail": {"thinking": False}}, False),
        ({"thinking": {"type": "disabled"}}, False),
        ({"web_search_options": {"search_context_size": "low"}}, False),
        ({"messages": saying("<|im_end|>")}, False),
    ],
)
def test_only_plain_chat_goes_to_vllm_and_it_goes_unchanged(fields, is_vllms):
    body = {"messages": saying("Hi"), **fields}
    response = server().post(CHAT_PATH, json=body)
    assert response.json().get("stock") == (body if is_vllms else None)
    assert response.status_code < 500


def is_vllms(client, **fields):
    return "stock" in client.post(CHAT_PATH, json={"messages": saying("Hi"), **fields}).json()


@pytest.mark.parametrize(("status", "leaves_reasoning"), [(200, True), (400, False)])
def test_we_answer_what_vllm_would_garble_or_refuse_unless_only_it_can(status, leaves_reasoning):
    vllm = replace(VLLM, leaves_reasoning_in_text=leaves_reasoning, reads_media=True)
    client = server(vllm, status)
    answer = client.post(CHAT_PATH, json={"messages": saying("Hi"), "max_tokens": -1})
    assert answer.json()["choices"][0]["message"]["content"] == "{}"
    assert is_vllms(client, min_tokens=2) and is_vllms(client, response_format=TAG)
    assert is_vllms(client, messages=saying([IMAGE]))
    assert not is_vllms(server(replace(vllm, reads_media=False), status), messages=saying([IMAGE]))


def test_a_split_prefill_that_vllm_refuses_is_not_tried_again():
    assert is_vllms(server(status=400), kv_transfer_params={"do_remote_prefill": True})


def test_fields_that_vllm_ignores_are_named_in_its_answer():
    client, report = server(), {"ignored_fields": ["store", "thinking"]}
    body = {"messages": saying("Hi"), "store": False, "thinking": True, "min_tokens": 2, "x": None}
    whole = client.post(CHAT_PATH, json=body)
    assert whole.json() == {"stock": body, "toolrail": report}
    assert int(whole.headers["content-length"]) == len(whole.content)
    _, *events = client.post(CHAT_PATH, json=body | {"stream": True}).text.split("data: ")
    assert list(map(json.loads, events)) == [{"stock": 1, "toolrail": report}, {"stock": 1}]


def test_a_models_name_counts_only_where_it_may_mean_an_adapter():
    body = {"messages": saying("Hi"), "model": "gpt-4o"}
    for has_adapters, model in ((True, "gpt-4o"), (False, None)):
        client = server(replace(VLLM, has_adapters=has_adapters))
        assert client.post(CHAT_PATH, json=body).json()["stock"]["model"] == model


def test_keys_have_caches_of_their_own_on_vllms_route_too():
    client = server(api_keys=["a", "b"])

    def salt(key, **fields):
        body, headers = {"messages": saying("Hi"), **fields}, {"authorization": f"Bearer {key}"}
        return client.post(CHAT_PATH, json=body, headers=headers).json()["stock"]["cache_salt"]

    assert len({salt("a"), salt("a"), salt("b"), salt("b", cache_salt=salt("a"))}) == 3


@pytest.mark.parametrize(("variable", "flags"), [("1", []), ("0", ["--grpc"])])
def test_a_front_end_that_would_lack_our_routes_does_not_start(monkeypatch, variable, flags):
    monkeypatch.setenv("VLLM_PLUGINS", "toolrail")
    monkeypatch.setenv("VLLM_USE_RUST_FRONTEND", variable)
    monkeypatch.setattr(sys, "argv", ["vllm", "serve", *flags])
    with pytest.raises(ValueError, match=flags[0] if flags else "VLLM_USE_RUST_FRONTEND"):
        install_masks()


def seeing(generator, gathered):
    inner = create_app(generator, Settings(is_plugin=True))

    async def app(scope, receive, send):
        with gathering_images() as urls:
            await inner(scope, receive, send)
        gathered.extend(urls)

    return TestClient(app)


SOURCE = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
RESULT = {
    "type": "tool_result",
    "tool_use_id": "1",
    "content": [{"type": "image", "source": SOURCE}],
}


@pytest.mark.parametrize(
    ("path", "field", "part"),
    [
        (CHAT_PATH, "messages", IMAGE),
        ("/v1/responses", "input", {"type": "input_image", "image_url": URL}),
        ("/v1/messages", "messages", {"type": "image", "source": {"type": "url", "url": URL}}),
        ("/v1/messages", "messages", RESULT),
    ],
)
def test_an_image_becomes_a_mark_in_the_prompt(path, field, part):
    generator, urls = scripted_generator("Fine."), []
    limit = {"max_output_tokens" if field == "input" else "max_tokens": 20}
    response = seeing(generator, urls).post(path, json={field: saying([part]), **limit})
    assert response.is_success and "toolrail" not in response.json()
    assert urls == [URL] and len(IMAGE_MARK.findall(generator.runtime.prompt)) == 1


def test_a_value_that_an_image_may_show_is_not_swapped_for_another():
    def calls(*parts):
        generator = scripted_generator([call_text("pay", {"sum": n}) for n in (250, 250, 100)])
        body = {"messages": saying([*parts, {"type": "text", "text": "Pay it."}]), "tools": TOOLS}
        (choice,) = seeing(generator, []).post(CHAT_PATH, json=body).json()["choices"]
        return choice["message"].get("tool_calls")

    assert calls() and not calls({"type": "image_url", "image_url": URL})
