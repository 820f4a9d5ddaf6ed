#!/bin/sh
# The loops of run.sh, through the gateway, in front of llama.cpp's server.
# Usage: llama_server.sh MODEL.gguf [llama-server flags]   It takes ports 8461 and 8462.
set -eu
started=
trap 'kill $started' EXIT

start() {
    port=$1
    shift
    "$@" --port "$port" >&2 &
    started="$started $!"
    until curl --silent --fail "http://127.0.0.1:$port/health" >/dev/null; do
        kill -0 $!
        sleep 1
    done
}

start 8461 llama-server --jinja --model "$@"
start 8462 toolrail serve --upstream http://127.0.0.1:8461/v1
"$(dirname "$0")/run.sh" http://127.0.0.1:8462/v1
