"""Text to SQL under a grammar. Start `toolrail serve`, then run this file.

The grammar admits only a SELECT over the table's real columns, so SQLite can run whatever comes
back. The same grammar works as the input format of a custom tool: pass --as-tool.
"""

import argparse
import sqlite3

from openai import OpenAI

TABLE = "CREATE TABLE parts (name TEXT, price INTEGER, stock INTEGER)"
ROWS = [("bolt", 3, 120), ("nut", 1, 8), ("washer", 1, 0), ("hinge", 12, 5)]
GRAMMAR = r"""
start: "SELECT " columns " FROM parts" where? order? limit? ";"
columns: "*" | "COUNT(*)" | COLUMN (", " COLUMN)~0..2
where: " WHERE " test ((" AND " | " OR ") test)~0..2
test: COLUMN " " ("=" | "<" | ">" | "<=" | ">=") " " (NUMBER | TEXT)
order: " ORDER BY " COLUMN (" ASC" | " DESC")?
limit: " LIMIT " NUMBER
COLUMN: "name" | "price" | "stock"
NUMBER: /[0-9]{1,6}/
TEXT: /'[a-z ]{1,20}'/
"""
SQL_TOOL = {
    "type": "custom",
    "custom": {
        "name": "run_sql",
        "description": "Run one SQL query.",
        "format": {"type": "grammar", "grammar": {"syntax": "lark", "definition": GRAMMAR}},
    },
}


def write_query(client, question, as_tool):
    request = {
        "model": client.models.list().data[0].id,
        "messages": [{"role": "user", "content": f"{TABLE};\nWrite one SQL query: {question}"}],
        "temperature": 0,
    }
    if as_tool:
        response = client.chat.completions.create(
            **request, tools=[SQL_TOOL], tool_choice="required"
        )
        return response.choices[0].message.tool_calls[0].custom.input
    grammar = {"structured_outputs": {"grammar": GRAMMAR}}
    return client.chat.completions.create(**request, extra_body=grammar).choices[0].message.content


def run_query(query):
    database = sqlite3.connect(":memory:")
    database.execute(TABLE)
    database.executemany("INSERT INTO parts VALUES (?, ?, ?)", ROWS)
    rows = database.execute(query).fetchall()
    database.close()
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="Which parts have a stock below 10?")
    parser.add_argument("--as-tool", action="store_true")
    parser.add_argument("--url", default="http://127.0.0.1:8000/v1")
    parser.add_argument("--api-key", default="unused")
    options = parser.parse_args()
    client = OpenAI(base_url=options.url, api_key=options.api_key)
    query = write_query(client, options.question, options.as_tool)
    print(query, *run_query(query), sep="\n")
