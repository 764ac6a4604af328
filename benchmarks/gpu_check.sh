#!/usr/bin/env bash
# The engine's tests on CUDA, then its speed and memory. Downloads nothing, and needs only torch,
# transformers, psutil and pytest. Flags go to gpu.py.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
export PATH="$PWD/.venv/bin:$PATH" PYTHONPATH="$PWD/src" HF_HUB_OFFLINE=1
python3 -m pytest -q tests/test_engine.py -k cuda
python3 benchmarks/gpu.py "$@"
