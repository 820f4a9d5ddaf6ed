// A request as code to paste elsewhere. The key itself is never in it.

import { pretty } from "./json.js";

const base = () => new URL("v1", document.baseURI).href;
const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function asCurl(request, needsKey) {
  return [
    `curl ${quoted(`${base()}/chat/completions`)}`,
    "-H 'Content-Type: application/json'",
    ...(needsKey ? ['-H "Authorization: Bearer $TOOLRAIL_API_KEY"'] : []),
    `-d ${quoted(pretty(request, { width: 88 }))}`,
  ].join(" \\\n  ");
}

const PYTHON_WORDS = new Map([[true, "True"], [false, "False"], [null, "None"]]);
const spell = (value) => PYTHON_WORDS.get(value) ?? JSON.stringify(value);

export function asPython({ toolrail, ...request }, needsKey) {
  const fields = toolrail ? { ...request, extra_body: { toolrail } } : request;
  const lines = Object.entries(fields).map(([name, value]) =>
    `${name}=${pretty(value, { width: 84, step: "    ", spell })},`.replace(/^|(?<=\n)/g, "    "),
  );
  const key = needsKey ? 'os.environ["TOOLRAIL_API_KEY"]' : '"unused"';
  return [
    `${needsKey ? "import os\n\n" : ""}from openai import OpenAI\n`,
    `client = OpenAI(base_url=${JSON.stringify(base())}, api_key=${key})`,
    "response = client.chat.completions.create(",
    ...lines,
    ")",
    "print(response.choices[0].message)",
  ].join("\n");
}
