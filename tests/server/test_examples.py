"""The examples run as written."""

import openai

from examples import agent_loop, sql_grammar
from tests.server.harness import call_text, scripted_generator, serving
from toolrail.server.app import create_app


def test_agent_loop():
    def script(prompt):
        return "Eight." if '"in_stock": 8' in prompt else call_text("count_stock", {"part": "nut"})

    with serving(create_app(scripted_generator(script))) as url:
        assert agent_loop.run_agent(openai.OpenAI(base_url=url, api_key="x"), "Nuts?") == "Eight."


def test_sql_grammar():
    query = "SELECT name FROM parts WHERE stock < 1;"
    with serving(
        create_app(scripted_generator([query, call_text("run_sql", {"input": query})]))
    ) as url:
        client = openai.OpenAI(base_url=url, api_key="x")
        for as_tool in (False, True):
            assert sql_grammar.run_query(sql_grammar.write_query(client, "?", as_tool)) == [
                ("washer",)
            ]
