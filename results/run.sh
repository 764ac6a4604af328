#!/usr/bin/env bash
# The experiments behind docs/results.md. Runs go under the working directory, and tables go here.
#   [DATA=DIR] bash results/run.sh STAGE ... [-- FLAGS OF generate.py]
# DIR/<dataset>/<split>.jsonl stands in for the Hub. The stages are the functions below.
set -euo pipefail
results=$(dirname "$(readlink -f "$0")")
root=$(dirname "$results")
smol=HuggingFaceTB/SmolLM2-1.7B-Instruct
olmo=allenai/OLMo-2-0425-1B-Instruct
thinker=HuggingFaceTB/SmolLM3-3B

answer() { "$root/run_$1.sh" "${@:2}" ${DATA:+--data "$DATA/$1"} "${flags[@]}"; }

short() {
  for dataset in tqa indqa feverqa; do answer $dataset $smol $olmo --limit 1000; done
  answer tqa $thinker --limit 400 --no-thinking --name SmolLM3-3B-no-thinking
}

long() {
  answer mathqa $smol $olmo --limit 1000
  answer hqa $smol $olmo --limit 300
}

thinking() {
  answer tqa $thinker --limit 400
  for dataset in indqa mathqa; do answer $dataset $thinker --split validation --limit 150; done
}

tables() { "$root/eval.sh" --out "$results"; }

regraded() { "$root/eval.sh" hqa --labels f1 --no-ablations --out "$results/regraded"; }

# A run of its own, made anew, so that each feature's time is that of all its rows.
costly() (
  DATA=${DATA:+$(readlink -f "$DATA")}
  cd "$(mktemp -d costly.XXXX)"
  answer tqa $smol --split train --limit 500 --features default,lap_eigvals
  echo features,answers,seconds >costs.csv
  for features in default lap_eigvals p_true semantic_entropy; do
    SECONDS=0
    answer tqa $smol --split validation --limit 200 --features $features
    echo "$features,200,$SECONDS" >>costs.csv
  done
  "$root/eval.sh" --no-ablations --out "$results/costly"
  cp costs.csv "$results/costly"
)

dynamics() {
  local facts=(--limit 500 ${DATA:+--data "$DATA/tqa"})
  "$root/.venv/bin/python" "$results/finetune.py" HuggingFaceTB/SmolLM2-135M "${facts[@]}"
  "$root/scripts/headentropy.sh" dynamics checkpoints/epoch-{0..4} "${facts[@]}" \
    --split both --dtype float32 --out "$results"
}

known='short|long|thinking|tables|regraded|costly|dynamics'
stages=()
while [[ $# -gt 0 && $1 =~ ^($known)$ ]]; do
  stages+=("$1")
  shift
done
if [[ ${#stages[@]} -eq 0 || ${1:---} != -- ]]; then
  echo "usage: bash $0 {$known} ... [-- FLAGS]" >&2
  exit 2
fi
flags=("${@:2}")
for stage in "${stages[@]}"; do "$stage"; done
