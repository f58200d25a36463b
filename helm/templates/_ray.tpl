{{/* The worker groups that can have pods, as a map. */}}
{{- define "skysweep.groups" -}}
{{- $groups := dict -}}
{{- range $name, $group := .Values.workerGroups -}}
{{- if gt (int $group.minReplicas) (int $group.maxReplicas) -}}
{{- fail (printf "workerGroups.%s: minReplicas exceeds maxReplicas" $name) -}}
{{- end -}}
{{- if $group.maxReplicas }}{{ $_ := set $groups $name $group }}{{ end -}}
{{- end -}}
{{- if not $groups }}{{ fail "workerGroups: the head runs no trials, so give one group a maxReplicas above 0" }}{{ end -}}
{{- toJson $groups -}}
{{- end -}}

{{/* Takes a quantity that the schema allows, such as 1.5Gi. */}}
{{- define "skysweep.bytes" -}}
{{- $units := dict "M" 1e6 "G" 1e9 "T" 1e12 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- mulf (regexFind "^[0-9.]+" .) (get $units (regexFind "[A-Za-z]+$" .)) | int64 -}}
{{- end -}}

{{/* What the fully scaled-up cluster holds, so that a sweep can refuse a trial that would never fit. */}}
{{- define "skysweep.nodes" -}}
{{- $nodes := list -}}
{{- range $group := include "skysweep.groups" . | fromJson -}}
{{- $resources := dict "CPU" $group.cpu "memory" (include "skysweep.bytes" $group.memory | int64) -}}
{{- with $group.gpus }}{{ $_ := set $resources "GPU" . }}{{ end -}}
{{- range $resource, $count := $group.rayResources }}{{ $_ := set $resources $resource $count }}{{ end -}}
{{- $nodes = append $nodes (dict "min" (int $group.minReplicas) "max" $group.maxReplicas "resources" $resources) -}}
{{- end -}}
{{- toJson $nodes -}}
{{- end -}}

{{/* What each simulator asks of Ray: nothing, unless some group is there to run them. */}}
{{- define "skysweep.airsimResource" -}}
{{- $resource := "" -}}
{{- range include "skysweep.nodes" . | fromJsonArray }}{{ if .resources.airsim }}{{ $resource = "airsim" }}{{ end }}{{ end -}}
{{- $resource -}}
{{- end -}}

{{/* Tolerations that evict a pod from a lost node after 20 s. After the usual 300 s, the operator no longer retries a job. */}}
{{- define "skysweep.fastEvictionTolerations" -}}
{{- $tolerations := . | default list -}}
{{- $given := list -}}
{{- range $tolerations }}{{ $given = append $given .key }}{{ end -}}
{{- range $key := list "node.kubernetes.io/not-ready" "node.kubernetes.io/unreachable" -}}
{{- if not (has $key $given) -}}
{{- $tolerations = append $tolerations (dict "key" $key "operator" "Exists" "effect" "NoExecute" "tolerationSeconds" 20) -}}
{{- end -}}
{{- end -}}
{{- toJson $tolerations -}}
{{- end -}}

{{/* The one pod template of Ray's head and workers. Takes a dict of root, settings, head and own. */}}
{{- define "skysweep.rayPod" -}}
{{- $ := .root -}}
{{- $env := dict -}}
{{- $annotations := .settings.podAnnotations | default dict | deepCopy -}}
{{- $settings := deepCopy .settings -}}
{{- /* Ray drains a node after SIGTERM. A job's own cluster is deleted as its sweep is told to stop, and must outlast that. */ -}}
{{- $drain := .own | ternary 75 30 -}}
{{- $_ := set $env "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S" $drain -}}
{{- with dig "rayResources" "airsim" 0 .settings -}}
{{- /* Ray sizes its starts, and its warning of too many workers, by the CPUs on offer, which here may be none. */ -}}
{{- $_ := set $env "RAY_worker_maximum_startup_concurrency" (max . $settings.cpu) -}}
{{- end -}}
{{- if .head -}}
{{- /* In files, because any change to this template replaces every pod. */ -}}
{{- $_ := set $env "SKYSWEEP_NODE_TYPES_FILE" "/etc/skysweep/nodes" -}}
{{- $_ := set $env "SKYSWEEP_AIRSIM_RESOURCE_FILE" "/etc/skysweep/airsim-resource" -}}
{{- if .own -}}
{{- $_ := set $settings "tolerations" (include "skysweep.fastEvictionTolerations" .settings.tolerations | fromJsonArray) -}}
{{- end -}}
{{- $_ := set $annotations "cluster-autoscaler.kubernetes.io/safe-to-evict" "false" -}}
{{- end -}}
metadata:
  labels:
    {{- include "skysweep.componentSelector" (list $ "ray") | nindent 4 }}
  annotations: {{ toJson $annotations }}
spec:
  {{- include "skysweep.podBasics" (dict "root" $ "settings" $settings "account" (.head | ternary "head" "pods")) | nindent 2 }}
  restartPolicy: Never
  terminationGracePeriodSeconds: {{ add $drain 30 }}
  containers:
    - name: ray
      {{- include "skysweep.containerBasics" . | nindent 6 }}
      {{- include "skysweep.clientEnv" (dict "root" $ "env" (mergeOverwrite $env $.Values.ray.env (.settings.env | default dict))) | nindent 6 }}
      ports:
        - {name: metrics, containerPort: 8080, protocol: TCP}
        {{- if .head }}
        - {name: gcs-server, containerPort: 6379, protocol: TCP}
        - {name: dashboard, containerPort: 8265, protocol: TCP}
        - {name: as-metrics, containerPort: 44217, protocol: TCP}
        - {name: dash-metrics, containerPort: 44227, protocol: TCP}
        {{- end }}
      volumeMounts:
        {{- include "skysweep.storageMounts" $ | nindent 8 }}
        {{- if .head }}
        - {name: files, mountPath: /home/skysweep/ray_bootstrap_config.yaml, subPath: ray_bootstrap_config.yaml}
        - {name: jobs, mountPath: /etc/skysweep, readOnly: true}
        {{- end }}
        {{- range .settings.volumeMounts }}
        - {{ toJson . }}
        {{- end }}
  volumes:
    {{- include "skysweep.storageVolumes" $ | nindent 4 }}
    {{- if .head }}
    - name: files
      configMap: {name: {{ include "skysweep.name" $ }}-files}
    - name: jobs
      configMap: {name: {{ include "skysweep.name" $ }}-jobs}
    {{- end }}
    {{- range .settings.volumes }}
    - {{ toJson . }}
    {{- end }}
{{- end -}}

{{/* A RayCluster's spec. Takes a dict of root, own, autoscale and live: the groups that the cluster has now. */}}
{{- define "skysweep.clusterSpec" -}}
{{- $ := .root -}}
{{- $autoscale := .autoscale -}}
{{- $live := .live -}}
{{- $own := .own -}}
{{- $groups := include "skysweep.groups" $ | fromJson -}}
{{- /* The standing cluster lists its empty groups too, since a new group replaces every pod and a new maximum does not. */ -}}
{{- if not $own }}{{ $groups = $.Values.workerGroups }}{{ end -}}
rayVersion: {{ quote $.Values.ray.version }}
authOptions:
  mode: token
  secretName: {{ include "skysweep.secretName" $ | quote }}
enableInTreeAutoscaling: {{ $autoscale }}
{{- if $autoscale }}
autoscalerOptions:
  version: v2
  idleTimeoutSeconds: {{ int $.Values.ray.idleTimeoutSeconds }}
  imagePullPolicy: {{ $.Values.image.pullPolicy }}
  {{- $size := dict "cpu" (toString $.Values.ray.autoscaler.cpu) "memory" $.Values.ray.autoscaler.memory }}
  resources: {{ dict "requests" $size "limits" $size | toJson }}
  securityContext:
    {{- include "skysweep.containerSecurity" true | nindent 4 }}
  {{- if $.Values.ray.autoscaler.restart }}
  {{- /* It ends if the API server misses its first request, and neither the kubelet nor the operator starts it again. */}}
  args: ["trap exit TERM; while true; do $KUBERAY_GEN_AUTOSCALER_START_CMD & wait $!; sleep 5; done"]
  {{- end }}
{{- end }}
headGroupSpec:
  rayStartParams:
    num-cpus: "0"
    dashboard-host: 0.0.0.0
  template:
    {{- include "skysweep.rayPod" (dict "root" $ "settings" $.Values.ray.head "head" true "own" $own) | nindent 4 }}
workerGroupSpecs:
  {{- range $name, $group := $groups }}
  {{- $minReplicas := $autoscale | ternary $group.minReplicas $group.maxReplicas | int }}
  {{- $liveGroup := dict }}
  {{- range $live }}{{ if eq .groupName $name }}{{ $liveGroup = . }}{{ end }}{{ end }}
  - groupName: {{ quote $name }}
    minReplicas: {{ $minReplicas }}
    maxReplicas: {{ int $group.maxReplicas }}
    {{- /* The autoscaler writes to this list, so an upgrade keeps what it finds there or Helm sees a conflict. */}}
    replicas: {{ $liveGroup.replicas | int | max $minReplicas | min $group.maxReplicas }}
    {{- range $key, $value := pick $liveGroup "scaleStrategy" "numOfHosts" "priority" }}
    {{ $key }}: {{ toJson $value }}
    {{- end }}
    {{- if and $autoscale (hasKey $group "idleTimeoutSeconds") }}
    idleTimeoutSeconds: {{ int $group.idleTimeoutSeconds }}
    {{- end }}
    {{- with $group.rayResources }}
    resources:
      {{- range $resource, $count := . }}
      {{ quote $resource }}: {{ int $count | quote }}
      {{- end }}
    {{- end }}
    rayStartParams: {}
    template:
      {{- include "skysweep.rayPod" (dict "root" $ "settings" $group "head" false "own" $own) | nindent 6 }}
  {{- end }}
{{- end -}}
