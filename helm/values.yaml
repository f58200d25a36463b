image:
  # The image that the Dockerfile builds. Ray, MLflow and the submitter all run it.
  repository: skysweep
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# A Secret of your own in place of the generated one; needed where Helm cannot read the cluster, as under Argo CD.
# Keys: auth_token, postgres-password, mlflow-admin-password, mlflow-sweeps-password, mlflow-secret-key.
existingSecret: ""

ray:
  # The version of Ray in the image. The operator chooses its probes by it.
  version: 2.61.0
  # Keep a cluster running between sweeps. Without it, each sweep gets a cluster of its own.
  standing: true
  # An idle worker is removed after this long.
  idleTimeoutSeconds: 120
  # For every Ray pod, as NAME: value.
  env: {}
  # The head runs each sweep's driver and no trials. It takes a worker group's pod keys. Keep it off spot nodes.
  head:
    cpu: 2
    memory: 6Gi
  # The container beside the head that starts and removes workers.
  autoscaler:
    cpu: 500m
    memory: 1Gi
    # Start it again when it ends. This is all that needs KubeRay 1.7, so turn it off for 1.6.
    restart: true

# One entry per kind of worker. A group with maxReplicas 0 has no pods. Requests equal limits. Every group takes:
#   minReplicas, maxReplicas, idleTimeoutSeconds
#   cpu (an integer), memory, gpus (nvidia.com/gpu)
#   rayResources     what one pod offers to Ray, as integers: custom resources, or less CPU or GPU than it has
#   image            a full reference, in place of `image`
#   env              NAME: value
#   nodeSelector, tolerations, affinity, priorityClassName, runtimeClassName, podAnnotations, volumes, volumeMounts
#   writableRoot     for a program that writes beside itself
workerGroups:
  cpu:
    maxReplicas: 10
    cpu: 4
    memory: 8Gi
  # Learners with `compute.gpus`.
  gpu:
    maxReplicas: 0
    cpu: 8
    memory: 24Gi
    gpus: 1
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  # Simulators for `simulator: airsim`; each takes one unit of the `airsim` resource.
  airsim:
    maxReplicas: 0
    cpu: 2
    memory: 3Gi
    # Offering Ray no CPU keeps trials off these pods.
    rayResources: {airsim: 2, CPU: 0}
    env:
      # `serve` is skysweep's own simulator on AirSim's protocol. For an Unreal build, give its path in the image.
      SKYSWEEP_AIRSIM_COMMAND: serve
  # Add your cloud's spot nodeSelector and toleration. A trial that loses its node resumes from its checkpoint.
  spot:
    maxReplicas: 0
    cpu: 4
    memory: 8Gi

# Checkpoints, the tracking spool and MLflow's artifacts. Setting s3.uri replaces the claim.
storage:
  claim:
    # A claim of your own, in place of the chart's.
    existingName: ""
    # By default, the cluster's default class. It must offer the access mode.
    className: ""
    # ReadWriteOnce is enough on a cluster of one node.
    accessMode: ReadWriteMany
    size: 50Gi
    # Group ids that the pods join, for a volume that user 1000 cannot write. Many ReadWriteMany drivers ignore fsGroup.
    groups: []
  s3:
    # s3://bucket/prefix
    uri: ""
    # For a server other than Amazon's.
    endpoint: ""
    # The bucket's. By default the cluster's own where EKS sets it for an IAM role, and otherwise us-east-1.
    region: ""
    # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Leave it out to use serviceAccount.annotations.
    credentialsSecret: ""

mlflow:
  # Setting external.uri replaces the chart's MLflow and PostgreSQL.
  external:
    uri: ""
    # A Secret with MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN.
    credentialsSecret: ""
  workers: 2
  cpu: 2
  memory: 3Gi
  # Host names beyond the Service's own and localhost, such as that of your Ingress.
  extraHosts: []
  nodeSelector: {}
  tolerations: []

postgresql:
  # A Debian-based build. Another major version needs a dump and restore.
  image: postgres:18.6
  cpu: 1
  memory: 1Gi
  size: 20Gi
  className: ""
  nodeSelector: {}
  tolerations: []

# For sweeps with a cluster of their own.
jobs:
  # New clusters to try after a failure. Each resumes from storage.
  retries: 3
  # A job whose cluster is not up by then fails.
  startDeadlineSeconds: 3600

kueue:
  # A LocalQueue. Sweeps then wait in it, and get their own cluster unless told otherwise.
  queue: ""
  # Keep autoscaling, which needs Kueue's ElasticJobsViaWorkloadSlices gate. Otherwise groups start at maxReplicas.
  elastic: false

serviceAccount:
  # For the pods that reach storage, such as an IAM role. The role must trust both NAME-head and NAME-pods.
  annotations: {}

rbac:
  # Users and groups who may submit, as RoleBinding subjects, beside the chart's own service account.
  submitters: []

networkPolicy:
  enabled: true
  # Who may reach Ray's job server and MLflow from outside the release. `kubectl port-forward` needs no entry.
  clients: []
  operator:
    - namespaceSelector: {}
      podSelector:
        matchLabels:
          app.kubernetes.io/component: kuberay-operator
  prometheus:
    - namespaceSelector: {}
      podSelector:
        matchLabels:
          app.kubernetes.io/name: prometheus
  # Where the autoscaler finds the API server: the ports of `kubectl get endpointslice kubernetes --namespace default`.
  apiServerPorts: [443, 6443, 8443, 16443]
  # Egress rules beyond DNS, the release's own pods, ports 443 and 6443, and the ports of the URIs above.
  extraEgress: []

monitoring:
  # Made only where the Prometheus operator's CRD exists.
  podMonitors: true
  # Labels that your Prometheus selects PodMonitors by.
  labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: true
