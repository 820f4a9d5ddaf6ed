// One side of a turn: its text as it streams, then its calls, conflicts, tokens and timing.

import { badge, el, fill } from "./dom.js";
import { isContainer, parse, pretty } from "./json.js";
import { stream } from "./server.js";

const OUTCOME_TONES = { repaired: "good", corrected: "good", declined: "warn", forced: "bad" };
const ATTEMPTS = {
  first: "What the model wanted",
  told: "After it was told the rule",
  masked: "Under masks",
  redrawn: "Drawn again",
};
const MARKS = {
  drafted: "Guessed ahead, which saved a forward pass",
  refused: "The schema refused this token, and the model was let finish to show what it meant",
  overruled: "Masks chose this token against the model",
};

export class Side {
  constructor(kind, title, subtitle) {
    this.kind = kind;
    this.verdict = el("span.verdict", badge("busy", "Writing"));
    this.body = el("div.body");
    this.trace = el("div.trace");
    const heading = el("header", el("div", el("h3", title), el("p", subtitle)), this.verdict);
    this.element = el(`section.side.${kind}`, { ariaLabel: title }, heading, this.body, this.trace);
  }

  /** The turn, or null if it failed or was stopped. */
  async run(request, signal, onChange) {
    const live = { reasoning: el("p.reasoning"), text: el("p.said") };
    fill(this.body, live.reasoning, live.text);
    try {
      const turn = await stream(`playground/${this.kind}`, request, signal, (piece) => {
        for (const part of ["reasoning", "text"]) if (piece[part]) live[part].append(piece[part]);
        onChange();
      });
      this.#showTurn(turn);
      return turn;
    } catch (error) {
      if (signal.aborted) fill(this.verdict, badge("plain", "Stopped"));
      else this.#showFailure(error);
      return null;
    } finally {
      onChange();
    }
  }

  #showTurn(turn) {
    const calls = turn.wrote ?? (turn.message.tool_calls ?? []).map((call) => call.function);
    fill(this.verdict, badge(...verdictOn(turn, calls)));
    fill(
      this.body,
      turn.reasoning && el("details", el("summary", "Reasoning"), el("p.reasoning", turn.reasoning)),
      turn.text && el("p.said", turn.text),
      calls.map(callView),
      turn.faults?.map((fault) => el("p.fault", fault)),
      turn.conflicts?.map(conflictView),
    );
    fill(this.trace, attemptsView(turn.attempts), timingView(turn));
  }

  #showFailure({ message, body }) {
    fill(this.verdict, badge("bad", "Error"));
    fill(this.body, el("p.fault", message), body?.toolrail?.conflicts.map(conflictView));
    fill(this.trace, body?.attempts?.length && attemptsView(body.attempts));
  }
}

function verdictOn({ faults, conflicts, reason }, calls) {
  const has = (outcome) => conflicts?.some((conflict) => conflict.outcome === outcome);
  if (faults?.length) return ["bad", "Invalid call"];
  if (has("declined")) return ["warn", "Call declined"];
  if (has("forced")) return ["warn", "Valid, but forced"];
  if (reason === "length") return ["warn", "Cut at the token limit"];
  if (!calls.length) return ["plain", "Answer"];
  return ["good", calls.length > 1 ? `${calls.length} valid calls` : "Valid call"];
}

function callView({ name, arguments: text }) {
  let value;
  try {
    value = parse(text);
  } catch {
    value = null; // Only an unconstrained call can be broken, and it is shown as written.
  }
  const rows = ([key, item]) => [el("dt", key), el("dd", pretty(item, { width: 40 }))];
  const isObject = isContainer(value) && !Array.isArray(value);
  const shown = isObject ? el("dl", Object.entries(value).map(rows)) : el("pre", text);
  return el("div.call", el("strong", name), shown);
}

function conflictView({ tool, pointer, wanted, rule, outcome }) {
  const isMissing = rule.startsWith("required");
  return el(
    "dl.conflict",
    el("dt", "Wanted"),
    el("dd", el("code", `${tool ?? ""}${pointer}`, !isMissing && ` = ${pretty(wanted)}`)),
    el("dt", "Rule"),
    el("dd", rule),
    el("dt", "Outcome"),
    el("dd", badge(OUTCOME_TONES[outcome], outcome)),
  );
}

function attemptsView(attempts) {
  const tokens = attempts.flatMap((attempt) => attempt.tokens ?? []);
  const legend = Object.entries(MARKS).map(([mark, title]) => {
    const count = tokens.filter((token) => token.mark === mark).length;
    return count && el(`span.${mark}`, { title }, `${count} ${mark}`);
  });
  const title = attempts[0].tokens ? "Tokens" : "The upstream's replies";
  return el(
    "details",
    { open: true },
    el("summary", title, el("span.legend", legend)),
    attempts.map((attempt, index) => [
      attempts.length > 1 && el("h4", `${index + 1}. ${ATTEMPTS[attempt.kind]}`),
      el("pre.tokens", attempt.tokens?.map(tokenView) ?? attempt.text),
    ]),
  );
}

function tokenView({ text, mark, wanted }) {
  if (!mark) return text;
  const visible = (spelling) => (spelling.trim() ? spelling : spelling ? `·${spelling}` : "∎");
  const own = wanted !== undefined && el("del", { title: "The model's own token" }, visible(wanted));
  return [own, el(`span.${mark}`, { title: MARKS[mark] }, mark === "drafted" ? text : visible(text))];
}

function timingView({ seconds, usage, attempts, message }) {
  const time = (value) => (value < 1 ? `${(value * 1000).toFixed(value < 0.01 ? 1 : 0)} ms` : `${value.toFixed(1)} s`);
  const figure = (value, label) => el("span", el("b", String(value)), ` ${label}`);
  const isMasked = message && attempts[0].tokens;
  return el(
    "p.timing",
    figure(time(seconds.total), "in all"),
    figure(usage.completion_tokens, "tokens"),
    isMasked && [figure(time(seconds.compile), "compiling"), figure(time(seconds.masks), "masking")],
  );
}
