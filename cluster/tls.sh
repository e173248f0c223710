#!/bin/bash
# Make a certificate, and Dask settings that require it and serve no web pages.
#
#     cluster/tls.sh FOLDER [MOUNT]
#     export DASK_CONFIG=FOLDER/dask.yaml      # for the scheduler, the workers and chunkpca
#
# Whoever can read FOLDER can run code on the cluster. MOUNT is where containers will see it.
set -euo pipefail
umask 077

mkdir "${1:?usage: tls.sh FOLDER [MOUNT]}"
folder=$(cd "$1" && pwd)
mount=${2:-$folder}

openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 30 \
    -subj /CN=chunkpca -addext keyUsage=digitalSignature,keyCertSign \
    -keyout "$folder/key.pem" -out "$folder/cert.pem"

pair="{cert: '$mount/cert.pem', key: '$mount/key.pem'}"
cat >"$folder/dask.yaml" <<END
distributed:
  comm:
    require-encryption: true
    default-scheme: tls
    tls:
      ca-file: '$mount/cert.pem'
      scheduler: $pair
      worker: $pair
      client: $pair
  scheduler: {http: {routes: []}}
  worker: {http: {routes: []}}
  # Dask's value makes every block of data page-fault anew.
  nanny: {pre-spawn-environ: {MALLOC_TRIM_THRESHOLD_: null}}
END
