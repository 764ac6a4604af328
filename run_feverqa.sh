#!/usr/bin/env bash
# Answers FEVER into runs/feverqa/.   ./run_feverqa.sh [MODEL ...] [flags of generate.py]
exec "$(dirname "$(readlink -f "$0")")/scripts/headentropy.sh" generate --dataset feverqa "$@"
