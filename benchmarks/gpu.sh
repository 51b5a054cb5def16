#!/usr/bin/env bash
# All that a machine with a GPU is needed for, in order: benchmarks/gpu.sh [check|race|run] [DATA_DIR]
# `run` resumes where it stopped, so it can be given its time in pieces: keep results/ between them.
set -euo pipefail
cd "$(dirname "$0")/.."
case "${1:-all}" in
  check) python -m pytest tests/test_formulations.py tests/test_against_pytorch.py ;;
  race) python -m benchmarks.race ;;
  run) python -m densenet_jax reproduce L40-k12-C10+ L40-k12-C10 ${2:+--data-dir "$2"} ;;
  *) for part in check race run; do benchmarks/gpu.sh "$part" "${2:-}"; done ;;
esac
