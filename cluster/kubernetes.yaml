# A scheduler, ten workers and one reduce, over TLS. Set the image, which needs chunkpca[s3], and
# the URLs; give the pods access to the bucket. Then:
#
#     cluster/tls.sh tls /tls
#     kubectl create secret generic chunkpca-tls --from-file=tls
#     kubectl apply -f cluster/kubernetes.yaml
#
# Dask listens for HTTP even without a dashboard, so that is kept to each pod's loopback.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Service
    metadata: {name: chunkpca-scheduler}
    spec:
      selector: {app: chunkpca-scheduler}
      ports: [{port: 8786}]

  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: chunkpca-scheduler}
    spec:
      selector: {matchLabels: {app: chunkpca-scheduler}}
      template:
        metadata: {labels: {app: chunkpca-scheduler}}
        spec:
          volumes: &volumes [{name: tls, secret: {secretName: chunkpca-tls}}]
          containers:
            - &container
              name: main
              image: registry.example.org/chunkpca
              env: [{name: DASK_CONFIG, value: /tls/dask.yaml}]
              volumeMounts: [{name: tls, mountPath: /tls, readOnly: true}]
              resources: {limits: {cpu: 4, memory: 8Gi}}
              command: [dask, scheduler, --protocol, tls, --port, "8786",
                        --no-dashboard, --dashboard-address, "127.0.0.1:0"]

  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: chunkpca-worker}
    spec:
      replicas: 10
      selector: {matchLabels: {app: chunkpca-worker}}
      template:
        metadata: {labels: {app: chunkpca-worker}}
        spec:
          volumes: *volumes
          containers:
            - <<: *container
              command: [dask, worker, "tls://chunkpca-scheduler:8786", --nthreads, "4", --no-nanny,
                        --no-dashboard, --dashboard-address, "127.0.0.1:0"]

  - apiVersion: batch/v1
    kind: Job
    metadata: {name: chunkpca-reduce}
    spec:
      backoffLimit: 4
      template:
        spec:
          restartPolicy: OnFailure
          volumes: *volumes
          containers:
            - <<: *container
              command: [chunkpca, reduce, "s3://bucket/big.zarr", -k, "20",
                        -o, "s3://bucket/reduced.zarr",
                        --scheduler, "tls://chunkpca-scheduler:8786"]
