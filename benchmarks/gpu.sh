#!/usr/bin/env bash
# Runs the checks, the race and the papers' runs on an offline GPU machine, in short jobs that
# resume. See docs/gpu.md, or `benchmarks/gpu.sh --help`. $PYTHON chooses the interpreter.
set -euo pipefail
root="$(cd "$(dirname "$0")/.." && pwd)"
PYTHONPATH="$root${PYTHONPATH:+:$PYTHONPATH}" exec "${PYTHON:-python3}" -m benchmarks.offline "$@"
