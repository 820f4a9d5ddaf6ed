"""A tool loop through LiteLLM, streamed, against the URL that is given."""

import json
import sys

import litellm

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "weather", "description": "Get the weather in a city.", "parameters": CITY}

litellm.telemetry = False
messages, asked = [{"role": "user", "content": "What is the weather in Paris?"}], []
for _ in range(4):
    chunks = litellm.completion(
        "openai/any",
        messages,
        api_base=sys.argv[1],
        api_key="unused",
        tools=[{"type": "function", "function": WEATHER}],
        temperature=0,
        stream=True,
    )
    messages.append(message := litellm.stream_chunk_builder(list(chunks)).choices[0].message)
    if not message.tool_calls:
        break
    for call in message.tool_calls:
        asked.append(city := json.loads(call.function.arguments)["city"])
        result = f"21 degrees in {city}"
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
print("LiteLLM:", asked, message.content)
sys.exit(not (asked == ["Paris"] and "21" in (message.content or "")))
