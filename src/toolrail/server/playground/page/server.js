// Requests to the server. Paths are relative, so that the page works behind a proxy's prefix.

import { parse } from "./json.js";

const KEY = "toolrail-key";

export const apiKey = {
  get: () => sessionStorage.getItem(KEY),
  set: (key) => sessionStorage.setItem(KEY, key),
};

export class Failure extends Error {
  /** `body` is the server's error, which may also hold conflicts and attempts. */
  constructor(body, status) {
    super(body.error.message);
    Object.assign(this, { body, status });
  }
}

const failure = (message, status) => new Failure({ error: { message } }, status);

async function send(path, body, signal) {
  const headers = { "content-type": "application/json" };
  if (apiKey.get()) headers.authorization = `Bearer ${apiKey.get()}`;
  const method = body ? "POST" : "GET";
  const response = await fetch(path, { method, headers, signal, body: JSON.stringify(body) }).catch(
    () => Promise.reject(failure("The server can't be reached. Is it still running?")),
  );
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("unauthorized"));
  const said = await response.json().catch(() => null);
  if (said?.error?.message) throw new Failure(said, response.status);
  throw failure(`The server answered with HTTP ${response.status}.`, response.status);
}

export async function ask(path, body) {
  return parse(await (await send(path, body)).text());
}

/** Passes on each piece of a side's stream, and returns its turn. */
export async function stream(path, body, signal, onPiece) {
  const response = await send(path, body, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw failure("The connection ended before the turn did.");
    const frames = (rest + value).split("\n\n");
    rest = frames.pop();
    for (const frame of frames) {
      const data = parse(frame.slice("data: ".length));
      if (data.error) throw new Failure(data);
      if (data.turn) return data.turn;
      onPiece(data);
    }
  }
}
