#!/bin/sh
# The whole recipe at the size of small.toml. Run it again to resume.
set -e
cd "$(dirname "$0")"
python traffic.py results/traffic.jsonl 1500
toolrail tune analyze small.toml
toolrail tune train small.toml
toolrail tune merge --config small.toml
toolrail tune evaluate small.toml
