#!/usr/bin/env bash
# The paper's grid as a Slurm array: each task answers its share of every model and dataset.
# Submit it from the directory that is to hold runs/, after `headentropy prefetch`:
#   sbatch --gres=gpu:1 --export=ALL,HEADENTROPY=/path/to/checkout grid.sbatch [flags of generate.py]
# MODELS and DATASETS, lists with spaces, narrow the grid. DATA/<dataset>/ replaces the Hub's rows.
#SBATCH --job-name=headentropy
#SBATCH --array=0-7
#SBATCH --cpus-per-task=4
#SBATCH --mem=96G
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append
#SBATCH --output=headentropy-%A-%a.log
set -uo pipefail
export HF_HUB_OFFLINE=${HF_HUB_OFFLINE:-1}
root=${HEADENTROPY:-$SLURM_SUBMIT_DIR} # Slurm runs a copy of this script
if [[ ! -x $root/scripts/headentropy.sh ]]; then
  echo "error: $root is no checkout of HeadEntropy; name yours in HEADENTROPY" >&2
  exit 1
fi

worker=
# shellcheck disable=SC2329  # the traps call it
stop() {
  [[ -z $worker ]] || { kill -TERM "$worker" && wait "$worker"; }
}
trap 'stop; exit 143' TERM # cancelled, or pre-empted: then Slurm queues it again
trap 'stop; scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"; exit 143' USR1 # time is up

status=0
for model in ${MODELS:-1.7B 8B_l 8B_q 12B 32B}; do
  for dataset in ${DATASETS:-tqa hqa indqa mathqa feverqa}; do
    "$root/scripts/headentropy.sh" generate "$model" --dataset "$dataset" \
      ${DATA:+--data "$DATA/$dataset"} "$@" &
    worker=$! # in the background, or bash would hold signals back until it ends
    wait "$worker" || status=1
  done
done
exit "$status"
