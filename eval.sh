#!/usr/bin/env bash
# Turns stored runs into tables.   ./eval.sh DATASET MODEL, or ./eval.sh --list
exec "$(dirname "$(readlink -f "$0")")/scripts/headentropy.sh" eval "$@"
