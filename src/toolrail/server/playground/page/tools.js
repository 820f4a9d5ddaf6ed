// The tools editor, and what the server enforces of each tool in it.

import { badge, byId, el, fill } from "./dom.js";
import { TOOLS } from "./examples.js";
import { parse, pretty } from "./json.js";
import { ask } from "./server.js";

const STATUSES = {
  exact: ["good", "Masks enforce all of its schema."],
  narrowed: ["good", "Every call is valid, but some valid ones can't be written."],
  unenforceable: ["warn", "Masks enforce a part, and the finished call is checked for the rest."],
  broken: ["bad", "It can't be called. The other tools still work."],
};
const TYPING_PAUSE_MS = 300;

const editor = byId("tools");
let hasMasks = true;
let timer;

/** A list, one tool, or a request or MCP result that holds a list. */
function written() {
  if (!editor.value.trim()) return [];
  let value;
  try {
    value = parse(editor.value.trim());
  } catch (error) {
    throw new Error(`The tools are not valid JSON. ${error.message}`);
  }
  return [value?.result?.tools ?? value?.tools ?? value].flat();
}

export function writeTools(tools) {
  editor.value = pretty(tools, { width: 46 });
}

/** The tools as OpenAI's definitions. It shows what is enforced, or else what is wrong. */
export async function checkTools() {
  clearTimeout(timer);
  const text = editor.value;
  const show = (tools, problem) => {
    if (text !== editor.value) return; // A later check is on its way.
    fill(byId("enforcement"), tools.map(enforcementOf));
    fill(byId("tools-problem"), problem);
    editor.ariaInvalid = Boolean(problem);
  };
  try {
    const checked = await ask("playground/tools", { tools: written() });
    hasMasks = checked.masks;
    show(checked.tools);
    return checked.tools.map((tool) => tool.definition);
  } catch (error) {
    show([], error.message);
    throw error;
  }
}

export const showEnforcement = () => checkTools().catch(() => {}); // It has shown the problem.

function enforcementOf({ definition, status, enforced, notes }) {
  const isReviewed = !hasMasks && status !== "broken";
  const [tone, meaning] = isReviewed
    ? ["good", "An upstream has no masks, so each finished call is checked."]
    : STATUSES[status];
  return el(
    "li",
    el("div.heading", el("code", definition.function.name), badge(tone, isReviewed ? "checked" : status)),
    el("p", meaning),
    el("div.keywords", enforced.map((keyword) => el("code", keyword))),
    notes
      .filter((note) => hasMasks || ["interpreted", "uncallable"].includes(note.kind))
      .map((note) => el("p.note", el("code", `#${note.pointer} ${note.keyword}`), ` ${note.how}`)),
  );
}

function addTool({ target }) {
  const picked = TOOLS.find((tool) => tool.name === target.value);
  target.value = "";
  try {
    writeTools([...written().filter((tool) => (tool?.function ?? tool)?.name !== picked.name), picked]);
  } catch {
    editor.focus(); // What is written there must be mended first.
  }
  showEnforcement();
}

editor.oninput = () => {
  clearTimeout(timer);
  timer = setTimeout(showEnforcement, TYPING_PAUSE_MS);
};
byId("add-tool").append(...TOOLS.map((tool) => el("option", tool.name)));
byId("add-tool").onchange = addTool;
