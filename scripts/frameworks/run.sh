#!/bin/sh
# One tool loop each from LangGraph, LiteLLM and the Vercel AI SDK, given only a server's URL.
# Usage: run.sh URL   Each is installed apart, under $ENVIRONMENTS. The last needs Node.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
environments=${ENVIRONMENTS:-$here/../../build/frameworks}
export DO_NOT_TRACK=1 LANGSMITH_TRACING=false LITELLM_LOCAL_MODEL_COST_MAP=True

python_loop() {
    name=$1
    shift
    if [ ! -d "$environments/$name" ]; then
        python3 -m venv "$environments/$name"
        "$environments/$name/bin/python" -m pip install --quiet "$@"
    fi
    "$environments/$name/bin/python" "$here/${name}_loop.py" "$url"
}

url=$1
python_loop langgraph langgraph langchain langchain-openai
python_loop litellm litellm
node_home=$environments/ai_sdk
[ -d "$node_home" ] || npm install --prefix "$node_home" --no-audit --no-fund ai @ai-sdk/openai zod
cp "$here/ai_sdk_loop.mjs" "$node_home"
node "$node_home/ai_sdk_loop.mjs" "$url"
