#!/usr/bin/env bash
# Answers TriviaQA into runs/tqa/.   ./run_tqa.sh [MODEL ...] [flags of generate.py]
exec "$(dirname "$(readlink -f "$0")")/scripts/headentropy.sh" generate --dataset tqa "$@"
