// Wires up the page, and connects to the server.

import { newChat, say, stop } from "./chat.js";
import { byId, el, fill } from "./dom.js";
import { EXAMPLES } from "./examples.js";
import { apiKey, ask } from "./server.js";
import { showEnforcement, writeTools } from "./tools.js";

const WRONG_KEY = "The server refused that key.";

async function connect() {
  try {
    fill(byId("model"), (await ask("v1/models")).data[0].id);
  } catch (error) {
    if (error.status !== 401) fill(byId(byId("key-dialog").open ? "key-problem" : "problem"), error.message);
    return;
  }
  byId("key-dialog").close();
  byId("change-key").hidden = !apiKey.get();
  fill(byId("problem"));
  showEnforcement();
}

function askForKey(problem) {
  fill(byId("key-problem"), problem);
  byId("change-key").hidden = false;
  if (!byId("key-dialog").open) byId("key-dialog").showModal();
  byId("key").select();
}

function runExample(example) {
  newChat();
  writeTools(example.tools);
  const settings = { "on-conflict": example.onConflict ?? "", "tool-choice": "auto", temperature: 0, system: "" };
  for (const [id, value] of Object.entries(settings)) byId(id).value = value;
  say(example.message);
}

for (const example of EXAMPLES) {
  const onclick = () => runExample(example);
  const card = [el("strong", example.title), el("q", example.message), el("span", example.point)];
  byId("example-cards").append(el("button", { onclick }, card));
  byId("examples").append(el("button", { onclick }, example.title));
}

byId("composer").onsubmit = async (event) => {
  event.preventDefault();
  const text = byId("message").value;
  if (text.trim() && (await say(text)) && byId("message").value === text) byId("message").value = "";
};
byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  const key = byId("key").value.trim();
  if (!/^[ -~]+$/.test(key)) return askForKey("A key has only ASCII letters, digits and signs.");
  apiKey.set(key);
  connect();
};
byId("stop").onclick = stop;
byId("new-chat").onclick = () => {
  newChat();
  byId("message").focus();
};
byId("change-key").onclick = () => askForKey();
byId("close-code").onclick = () => byId("code-dialog").close();

addEventListener("unauthorized", () => askForKey(apiKey.get() && WRONG_KEY));
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !document.querySelector("dialog[open]")) stop();
  const sends = event.key === "Enter" && !event.shiftKey && !event.isComposing;
  if (sends && event.target.matches("form textarea")) {
    event.preventDefault();
    event.target.form.requestSubmit();
  }
});

if (!byId("tools").value) writeTools(EXAMPLES[0].tools); // A browser may restore what was typed.
connect();
