#!/bin/sh
# Audits what real logging packages write, beside our own recording of the same traffic.
# Usage: run.sh [compare.py's options]   The packages are installed apart, in $ENVIRONMENT.
set -eu
cd "$(dirname "$0")/../.."
environment=${ENVIRONMENT:-build/loggers/environment}

if [ ! -d "$environment/old" ]; then
    python3 -m venv "$environment"
    "$environment/bin/pip" install --quiet litellm anthropic langfuse \
        opentelemetry-exporter-otlp-json-file opentelemetry-instrumentation-openai \
        opentelemetry-instrumentation-genai-openai opentelemetry-instrumentation-genai-anthropic
    # This OpenLLMetry still writes an attribute for each field of each message.
    "$environment/bin/pip" install --quiet --target "$environment/old" opentelemetry-sdk==1.37.0 \
        opentelemetry-instrumentation-openai==0.47.3 opentelemetry-semantic-conventions-ai==0.4.13
fi
python -m scripts.loggers.compare "$environment" build/loggers/logs "$@"
