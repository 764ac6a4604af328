#!/usr/bin/env bash
# Answers HotpotQA into runs/hqa/.   ./run_hqa.sh [MODEL ...] [flags of generate.py]
exec "$(dirname "$(readlink -f "$0")")/scripts/headentropy.sh" generate --dataset hqa "$@"
