# For kind, minikube or k3d: one node with 6 cores and 12 GiB, which already holds the image.
ray:
  # A head that is throttled much further can miss the deadlines that Ray sets for its own start.
  head: {cpu: 2, memory: 3Gi}
  autoscaler: {memory: 512Mi}
workerGroups:
  cpu: {maxReplicas: 1, cpu: 1, memory: 3Gi}
storage:
  claim: {accessMode: ReadWriteOnce, size: 10Gi}
mlflow: {workers: 1, cpu: 500m, memory: 1536Mi}
postgresql: {cpu: 250m, memory: 512Mi, size: 2Gi}
monitoring: {dashboard: false}
