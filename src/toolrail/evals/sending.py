"""Sending a run's requests to an endpoint, with retries. No key reaches an outcome."""

from __future__ import annotations

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace

import httpx

from toolrail import exact_json
from toolrail.client.endpoint import Endpoint
from toolrail.client.transport import (
    ReplyTooLarge,
    StatusError,
    Transport,
    backoff,
    first_model,
    read_all,
)
from toolrail.errors import RunError
from toolrail.evals.completions import (
    BadCompletion,
    is_events,
    read_refusal,
    read_stream,
    read_whole,
)
from toolrail.evals.replies import Reply
from toolrail.evals.runner import Work
from toolrail.files import REPLAY_ID, Json

CONNECT_SECONDS = 30
LONGEST_PAUSE = 60.0
MAX_ERROR_LENGTH = 500
BAD_REQUEST_STATUSES = (400, 413, 422)


def with_model(endpoint: Endpoint) -> Endpoint:
    """The endpoint, asking for its first model unless one is named."""

    async def listing() -> Reply:
        seconds = min(endpoint.timeout, CONNECT_SECONDS)
        return Reply(content=await asyncio.to_thread(first_model, endpoint, seconds))

    if endpoint.model:
        return endpoint
    if (listed := asyncio.run(_with_retries(endpoint, listing))).error:
        advice = "check that the URL ends in /v1, or give --model"
        raise RunError(f"can't list the models of {endpoint.public_url} ({listed.error}); {advice}")
    return replace(endpoint, model=listed.content)


@asynccontextmanager
async def sender(endpoint: Endpoint, *, replay: bool = True) -> AsyncIterator[Work]:
    """Sends a request body, and gives its `Reply` as JSON.

    A `replay` is marked, so that the endpoint's recording of it is never taken for traffic.
    """

    async def work(body: Json) -> Json:
        sent = {**body, **endpoint.extra_body, "model": endpoint.model}
        headers = {"x-request-id": REPLAY_ID + secrets.token_hex(8)} if replay else {}
        reply = await _with_retries(endpoint, lambda: _post(transport, sent, headers))
        return endpoint.redact(reply.model_dump())

    transport = Transport(endpoint, connect_seconds=CONNECT_SECONDS, bad_utf8="replace")
    async with aclosing(transport):
        yield work


async def _post(transport: Transport, request: Json, headers: dict[str, str]) -> Reply:
    content, started = exact_json.dumps(request).encode(), time.perf_counter()
    async with transport.post(content, headers) as (is_stream, text):
        if is_stream:
            reply = await read_stream(text, started)
        else:
            body = await read_all(text)
            reply, is_stream = await read_whole(body), is_events(body)
    faults = dict(reply.wire_faults or {})
    if is_stream != bool(request.get("stream")):
        faults["wrong_stream_mode"] = f"the reply is {'streamed' if is_stream else 'whole'}"
    seconds = time.perf_counter() - started
    return reply.model_copy(update={"seconds": seconds, "wire_faults": faults})


async def _with_retries(endpoint: Endpoint, attempt: Callable[[], Awaitable[Reply]]) -> Reply:
    """A failure is the reply's `error`. If no request would fare better, it ends the run."""
    attempts = 0
    while True:
        attempts += 1
        transient, outage, ends_run, retry_after = True, True, False, None
        try:
            async with asyncio.timeout(endpoint.timeout):
                return (await attempt()).model_copy(update={"attempts": attempts})
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            cause, ends_run = f"no connection: {str(error) or 'timed out'}", True
        except TimeoutError:
            cause = f"no whole answer within {endpoint.timeout:g} seconds"
        except (httpx.HTTPError, BadCompletion) as error:
            cause = str(error) or type(error).__name__
        except ReplyTooLarge as error:
            cause, transient, outage = f"the {error}", False, False
        except StatusError as error:
            if refusal := read_refusal(error.body):
                return refusal
            transient, retry_after = error.transient, error.retry_after
            outage, ends_run = error.status not in BAD_REQUEST_STATUSES, error.status == 401
            cause = f"it wants another --api-key. {error}" if ends_run else str(error)
        if not transient or attempts > endpoint.retries:
            break
        pause = max(backoff(attempts - 1, LONGEST_PAUSE), retry_after or 0)
        await asyncio.sleep(min(pause, LONGEST_PAUSE))
    cause = endpoint.redact(cause)[:MAX_ERROR_LENGTH]
    if ends_run:
        raise RunError(f"can't use {endpoint.public_url}: {cause}")
    return Reply(error=cause, outage=outage, attempts=attempts)
