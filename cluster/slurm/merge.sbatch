#!/bin/bash
#SBATCH --job-name=chunkpca-merge
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=0:30:00
#SBATCH --requeue
set -euo pipefail

count=$1 work=$2 output=$3

parts=()
for ((part = 0; part < count; part++)); do
    parts+=("$work/part-$part.zarr")
done
chunkpca merge "${parts[@]}" -o "$output"
