#!/bin/bash
# Fit in N independent parts, then merge them. There is no scheduler and no open port.
#
#     cluster/slurm/submit.sh N INPUT OUTPUT [flags of chunkpca fit]
#     cluster/slurm/submit.sh 32 /scratch/big.zarr /scratch/model.zarr -k 20 --scale
#
# After a failure, the same command goes on from each part's checkpoint.
set -euo pipefail

count=${1:?N} input=${2:?INPUT} output=${3:?OUTPUT}
shift 3
here=$(dirname "$0")
work=${output%/}.parts

array=$(sbatch --parsable --array="0-$((count - 1))" \
    "$here/part.sbatch" "$count" "$input" "$work" "$@")
sbatch --dependency="afterok:${array%%;*}" --kill-on-invalid-dep=yes \
    "$here/merge.sbatch" "$count" "$work" "$output"
