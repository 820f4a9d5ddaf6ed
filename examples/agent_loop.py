"""An agent loop with the official OpenAI client. Start `toolrail serve`, then run this file.

Every call that arrives names one of the tools and fits its schema, so the loop runs it as it is.
"""

import argparse
import json

from openai import OpenAI

MAX_TURNS = 6
STOCK = {"bolt": 120, "nut": 8, "washer": 0}


def count_stock(part):
    return {"part": part, "in_stock": STOCK[part]}


def order_parts(part, quantity):
    STOCK[part] += quantity
    return {"ordered": quantity, "part": part}


def describe(function, description, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    fields = {"name": function.__name__, "description": description, "parameters": parameters}
    return {"type": "function", "function": fields}


PART = {"type": "string", "enum": list(STOCK)}
QUANTITY = {"type": "integer", "minimum": 1, "maximum": 500}
FUNCTIONS = {"count_stock": count_stock, "order_parts": order_parts}
TOOLS = [
    describe(count_stock, "Count how many of a part are in stock.", part=PART),
    describe(order_parts, "Order more of a part.", part=PART, quantity=QUANTITY),
]


def run_agent(client, task):
    model = client.models.list().data[0].id
    messages = [{"role": "user", "content": task}]
    for _ in range(MAX_TURNS):
        response = client.chat.completions.create(
            model=model, messages=messages, tools=TOOLS, temperature=0, max_tokens=256
        )
        message = response.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            result = json.dumps(
                FUNCTIONS[call.function.name](**json.loads(call.function.arguments))
            )
            print(f"{call.function.name}({call.function.arguments}) -> {result}")
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return f"No answer after {MAX_TURNS} turns."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "task", nargs="?", default="How many nuts are in stock? Also order 50 washers."
    )
    parser.add_argument("--url", default="http://127.0.0.1:8000/v1")
    parser.add_argument("--api-key", default="unused")
    options = parser.parse_args()
    print(run_agent(OpenAI(base_url=options.url, api_key=options.api_key), options.task))
