#!/usr/bin/env bash
# Answers MATH into runs/mathqa/.   ./run_mathqa.sh [MODEL ...] [flags of generate.py]
exec "$(dirname "$(readlink -f "$0")")/scripts/headentropy.sh" generate --dataset mathqa "$@"
