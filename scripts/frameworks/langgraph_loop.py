"""A LangGraph agent's tool loop, against the URL that is given."""

import sys

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

asked = []


def weather(city: str) -> str:
    """Get the weather in a city."""
    asked.append(city)
    return f"21 degrees in {city}"


model = ChatOpenAI(base_url=sys.argv[1], api_key="unused", model="any", temperature=0)
state = create_agent(model, [weather]).invoke({"messages": ["What is the weather in Paris?"]})
answer = state["messages"][-1].text
print("LangGraph:", asked, answer)
sys.exit(not (asked == ["Paris"] and "21" in answer))
