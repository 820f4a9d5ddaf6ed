// The conversation: what was said, each turn's two sides, and the results that calls wait for.

import { badge, byId, el, fill } from "./dom.js";
import { apiKey } from "./server.js";
import { Side } from "./side.js";
import { asCurl, asPython } from "./snippets.js";
import { checkTools } from "./tools.js";

const NEAR_END_PX = 80;
const CONTEXT_PX = 60;

const [log, scroller] = [byId("chat"), byId("scroller")];
let messages = [];
let running = null; // The AbortController of the turn in progress.
let resultsForm = null;
let followsEnd = true;
let scrolling = 0;

export function newChat() {
  stop();
  setRunning(null);
  [messages, resultsForm] = [[], null];
  fill(log);
  fill(byId("problem"));
}

export const stop = () => running?.abort();

/** Whether the message was sent. */
export function say(text) {
  if (resultsForm) {
    fill(byId("problem"), "Give each call its result first, or start a new chat.");
    resultsForm.querySelector("textarea").focus();
    return false;
  }
  return begin([{ role: "user", content: text }], el("p.user", text));
}

/** Starts a turn after `added`, unless one is running or the tools or settings can't be used. */
async function begin(added, view) {
  const settings = [byId("temperature"), byId("max-tokens")];
  if (running || !settings.every((input) => input.reportValidity())) return false;
  const turn = new AbortController();
  setRunning(turn);
  const tools = await checkTools().catch((error) => fill(byId("problem"), error.message));
  if (!tools || turn.signal.aborted) {
    if (running === turn) setRunning(null);
    return false;
  }
  messages.push(...added);
  resultsForm?.remove();
  resultsForm = null;
  if (view) log.append(view);
  takeTurn(requestWith(tools), turn);
  return true;
}

function requestWith(tools) {
  const value = (id) => byId(id).value;
  const system = value("system").trim() ? [{ role: "system", content: value("system") }] : [];
  const request = { model: byId("model").textContent, messages: [...system, ...messages] };
  if (tools.length) request.tools = tools;
  if (value("tool-choice") !== "auto") request.tool_choice = value("tool-choice");
  if (value("temperature")) request.temperature = Number(value("temperature"));
  if (value("max-tokens")) request.max_tokens = Number(value("max-tokens"));
  // With one seed, the two sides differ only where Toolrail stepped in.
  if (request.temperature !== 0) request.seed = Math.floor(Math.random() * 2 ** 31);
  if (value("on-conflict")) request.toolrail = { on_conflict: value("on-conflict") };
  return request;
}

async function takeTurn(request, turn) {
  const sides = [new Side("delivered", "Toolrail", "What your code receives")];
  if (byId("compare").checked) {
    sides.unshift(new Side("unconstrained", "Unconstrained", "What the model does by itself"));
  }
  const actions = el(
    "div.actions",
    el("button.quiet", { onclick: () => copy("curl", asCurl, request) }, "Copy as curl"),
    el("button.quiet", { onclick: () => copy("Python", asPython, request) }, "Copy as Python"),
  );
  const view = el("article.turn", el("div.sides", sides.map((side) => side.element)), actions);
  log.querySelector(".retry")?.remove();
  log.append(view);
  followsEnd = true;
  follow();
  const turns = await Promise.all(sides.map((side) => side.run(request, turn.signal, follow)));
  if (running !== turn) return; // A new chat has begun.
  setRunning(null);
  fill(byId("status"), `Toolrail: ${sides.at(-1).verdict.textContent}`);
  const message = turns.at(-1)?.message;
  if (message) messages.push(message);
  else {
    const onclick = async () => (await begin([])) && view.remove();
    actions.prepend(el("button.retry", { onclick }, "Try again"));
  }
  if (message?.tool_calls) askForResults(message.tool_calls);
  cancelAnimationFrame(scrolling);
  // The verdicts are at the top of a turn, which may be taller than the window.
  if (followsEnd) scroller.scrollTo(0, view.offsetTop - CONTEXT_PX);
}

function askForResults(calls) {
  const fields = calls.map(({ id, function: { name } }) => ({
    id,
    name,
    text: el("textarea", { rows: 1, ariaLabel: `Result of ${name}`, placeholder: "You are the tool. What does it return?" }),
    failed: el("input", { type: "checkbox" }),
  }));
  const onsubmit = async (event) => {
    event.preventDefault();
    const results = fields.map(({ id, text, failed }) => ({
      role: "tool",
      tool_call_id: id,
      content: text.value,
      ...(failed.checked && { is_error: true }),
    }));
    const shown = fields.map(({ name, text, failed }) =>
      el("p.result", el("code", name), failed.checked ? badge("bad", "failed") : "returned", el("span", text.value)),
    );
    if (await begin(results, el("div", shown))) byId("message").focus();
  };
  resultsForm = el(
    "form.results",
    { onsubmit },
    fields.map(({ name, text, failed }) => el("div.row", el("code", name), text, el("label", failed, "Failed"))),
    el("button.primary", calls.length > 1 ? "Send results" : "Send result"),
  );
  log.append(resultsForm);
  if (!byId("message").value && !document.activeElement.closest("aside")) {
    fields[0].text.focus({ preventScroll: true });
  }
}

function setRunning(turn) {
  const hadFocus = document.activeElement.matches("#send, #stop");
  running = turn;
  byId("send").hidden = Boolean(turn);
  byId("stop").hidden = !turn;
  if (hadFocus) byId("message").focus();
  if (turn) for (const id of ["problem", "status"]) fill(byId(id));
}

async function copy(language, write, request) {
  fill(byId("code"), write(request, Boolean(apiKey.get())));
  try {
    await navigator.clipboard.writeText(byId("code").textContent);
    fill(byId("code-title"), `Copied as ${language}`);
  } catch {
    fill(byId("code-title"), "Select this to copy it"); // Plain HTTP has no clipboard.
  }
  byId("code-dialog").showModal();
}

function follow() {
  cancelAnimationFrame(scrolling); // One layout for each frame, and not for each token.
  scrolling = requestAnimationFrame(() => followsEnd && scroller.scrollTo(0, scroller.scrollHeight));
}

scroller.onscroll = () => {
  followsEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END_PX;
};
