#!/usr/bin/env bash
# Answers MedMCQA into runs/indqa/.   ./run_indqa.sh [MODEL ...] [flags of generate.py]
exec "$(dirname "$(readlink -f "$0")")/scripts/headentropy.sh" generate --dataset indqa "$@"
