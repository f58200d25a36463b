{{- /* The RayJobs that `skysweep submit` completes with a name, an entrypoint and the user's files. */ -}}

{{- define "skysweep.job" -}}
{{- $ := .root -}}
{{- $queued := and .own $.Values.kueue.queue -}}
{{- $pod := dict "root" $ "settings" (merge (dict "cpu" "200m" "memory" "512Mi") (pick $.Values.ray.head "nodeSelector" "tolerations" "affinity")) -}}
{{- if .own -}}
{{- $_ := set $pod.settings "tolerations" (include "skysweep.fastEvictionTolerations" $pod.settings.tolerations | fromJsonArray) -}}
{{- end -}}
apiVersion: ray.io/v1
kind: RayJob
metadata:
  labels:
    {{- include "skysweep.componentSelector" (list $ "sweep") | nindent 4 }}
    {{- if $queued }}
    kueue.x-k8s.io/queue-name: {{ quote $.Values.kueue.queue }}
    {{- end }}
  {{- if and $queued $.Values.kueue.elastic }}
  annotations:
    kueue.x-k8s.io/elastic-job: "true"
  {{- end }}
spec:
  submissionMode: K8sJobMode
  preRunningDeadlineSeconds: {{ int $.Values.jobs.startDeadlineSeconds }}
  {{- if .own }}
  backoffLimit: {{ int $.Values.jobs.retries }}
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    {{- include "skysweep.clusterSpec" (dict "root" $ "own" true "autoscale" (or (not $queued) $.Values.kueue.elastic)) | nindent 4 }}
  {{- else }}
  clusterSelector:
    ray.io/cluster: {{ include "skysweep.name" $ }}
  {{- end }}
  {{- /* With a cluster of its own, three submitters wait a minute each for a lost head: under the 300 s after which the
  operator never retries. On the standing cluster a submitter outwaits those 300 s, so only evictions use them up. */}}
  submitterConfig: {backoffLimit: {{ .own | ternary 2 10 }}}
  submitterPodTemplate:
    metadata:
      labels:
        {{- include "skysweep.componentSelector" (list $ "submitter") | nindent 8 }}
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    spec:
      {{- include "skysweep.podBasics" $pod | nindent 6 }}
      restartPolicy: Never
      {{- /* It runs until a stopped sweep has saved its checkpoints, and `skysweep stop` waits for it. */}}
      terminationGracePeriodSeconds: 90
      containers:
        - name: submitter
          {{- include "skysweep.containerBasics" $pod | nindent 10 }}
          env:
            {{- include "skysweep.rayAuthEnv" $ | nindent 12 }}
            - {name: HOME, value: /home/skysweep}
            - {name: SKYSWEEP_RECONNECT_TIMEOUT_S, value: {{ .own | ternary 60 330 | quote }}}
          volumeMounts:
            {{- include "skysweep.scratchMounts" $ | nindent 12 }}
      volumes:
        {{- include "skysweep.scratchVolumes" $ | nindent 8 }}
{{- end -}}

apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "skysweep.metadata" (list . "jobs") | nindent 2 }}
data:
  format: "2"
  default: {{ and .Values.ray.standing (not .Values.kueue.queue) | ternary "standing" "own" }}
  nodes: {{ include "skysweep.nodes" . | quote }}
  airsim-resource: {{ include "skysweep.airsimResource" . | quote }}
  own: {{ include "skysweep.job" (dict "root" . "own" true) | fromYaml | toJson | quote }}
  {{- if .Values.ray.standing }}
  standing: {{ include "skysweep.job" (dict "root" . "own" false) | fromYaml | toJson | quote }}
  {{- end }}
{{- if and .Values.kueue.queue (gt (include "skysweep.groups" . | fromJson | len) 7) }}
{{- fail "kueue.queue: Kueue admits at most 7 worker groups" }}
{{- end }}
