#!/usr/bin/env bash
# Runs the `headentropy` command of this checkout's .venv, or else the one on PATH.
set -euo pipefail
root=$(dirname "$(dirname "$(readlink -f "$0")")")
if ! command=$(PATH="$root/.venv/bin:$PATH" command -v headentropy); then
  echo "error: headentropy is not installed; run: bash $root/setup_public.sh" >&2
  exit 1
fi
exec "$command" "$@"
