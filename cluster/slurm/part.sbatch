#!/bin/bash
#SBATCH --job-name=chunkpca-part
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=1:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@90
set -euo pipefail

count=$1 input=$2 work=$3 part=$SLURM_ARRAY_TASK_ID
shift 3

chunkpca fit "$input" "$@" --part "$part/$count" --checkpoint "$work/checkpoint-$part" \
    -o "$work/part-$part.zarr" --overwrite &
job=$!

stop() {
    kill -TERM "$job" 2>/dev/null || true
    wait "$job" || exit_code=$?
}
# SLURM requeues a pre-empted job by itself, but not one that runs out of time.
trap 'stop; exit "${exit_code:-0}"' TERM
trap 'stop; [ -z "${exit_code:-}" ] || scontrol requeue "$SLURM_JOB_ID"; exit "${exit_code:-0}"' USR1
wait "$job"
