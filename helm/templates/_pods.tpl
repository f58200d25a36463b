{{/* The pod-level fields that every pod shares. Takes a dict of root, settings and optionally uid and account. */}}
{{- define "skysweep.podBasics" -}}
serviceAccountName: {{ include "skysweep.name" .root }}-{{ .account | default "pods" }}
{{- /* A Service named mlflow would otherwise set MLFLOW_PORT, which stops the server. */}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: {{ .uid | default 1000 }}
  runAsGroup: {{ .uid | default 1000 }}
  fsGroup: {{ .uid | default 1000 }}
  fsGroupChangePolicy: OnRootMismatch
  {{- with .root.Values.storage.claim.groups }}
  supplementalGroups: {{ toJson . }}
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
{{- with .root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick .settings "nodeSelector" "tolerations" "affinity" "priorityClassName" "runtimeClassName" }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end -}}

{{/* What the `restricted` standard asks of a container. Takes whether its root is writable. */}}
{{- define "skysweep.containerSecurity" -}}
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
readOnlyRootFilesystem: {{ not . }}
{{- end -}}

{{/* The fields that every container shares. Takes a dict of root and settings. */}}
{{- define "skysweep.containerBasics" -}}
{{- $size := dict "cpu" (toString .settings.cpu) "memory" .settings.memory -}}
{{- with .settings.gpus }}{{ $_ := set $size "nvidia.com/gpu" (toString .) }}{{ end -}}
image: {{ .settings.image | default (include "skysweep.image" .root) | quote }}
imagePullPolicy: {{ .root.Values.image.pullPolicy }}
resources: {{ dict "requests" $size "limits" $size | toJson }}
securityContext:
  {{- include "skysweep.containerSecurity" .settings.writableRoot | nindent 2 }}
{{- end -}}

{{/* Takes (list $ NAME key). */}}
{{- define "skysweep.secretEnv" -}}
- name: {{ index . 1 }}
  valueFrom:
    secretKeyRef: {name: {{ include "skysweep.secretName" (first .) | quote }}, key: {{ last . }}}
{{- end -}}

{{/* Takes a map. Helm reads every number as a float, which only toJson prints as an integer. */}}
{{- define "skysweep.envList" -}}
{{- range $name, $value := . }}
- name: {{ quote $name }}
  value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
{{- end }}
{{- end -}}

{{/* As a map: a writable home, the storage location, and no call to any vendor or cloud metadata service. */}}
{{- define "skysweep.baseEnv" -}}
HOME: /home/skysweep
AWS_EC2_METADATA_DISABLED: "true"
MLFLOW_DISABLE_TELEMETRY: "true"
MLFLOW_MODEL_CATALOG_URI: ""
RAY_USAGE_STATS_ENABLED: "0"
{{- /* With reports off, a head still sends one that says so. */}}
RAY_USAGE_STATS_REPORT_URL: "disabled:"
{{- if .Values.storage.s3.uri }}
{{- with .Values.storage.s3.region }}
AWS_DEFAULT_REGION: {{ quote . }}
{{- end }}
{{- with .Values.storage.s3.endpoint }}
AWS_ENDPOINT_URL: {{ quote . }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "skysweep.storageUri" -}}
{{ .Values.storage.s3.uri | trimSuffix "/" | default "/shared" }}
{{- end -}}

{{- define "skysweep.scratchVolumes" -}}
- {name: home, emptyDir: {}}
- {name: tmp, emptyDir: {}}
{{- end -}}

{{- define "skysweep.scratchMounts" -}}
- {name: home, mountPath: /home/skysweep}
- {name: tmp, mountPath: /tmp}
{{- end -}}

{{- define "skysweep.storageVolumes" -}}
{{ include "skysweep.scratchVolumes" . }}
{{- if not .Values.storage.s3.uri }}
- name: shared
  persistentVolumeClaim:
    claimName: {{ .Values.storage.claim.existingName | default (printf "%s-shared" (include "skysweep.name" .)) | quote }}
{{- end }}
{{- end -}}

{{- define "skysweep.storageMounts" -}}
{{ include "skysweep.scratchMounts" . }}
{{- if not .Values.storage.s3.uri }}
- {name: shared, mountPath: /shared}
{{- end }}
{{- end -}}

{{/* Takes a list of Secret names, some of them empty. */}}
{{- define "skysweep.envFrom" -}}
{{- with compact . -}}
envFrom:
  {{- range . }}
  - secretRef: {name: {{ quote . }}}
  {{- end }}
{{- end -}}
{{- end -}}

{{/* The environment in which skysweep finds Ray, MLflow and storage. Takes a dict of root and env. */}}
{{- define "skysweep.clientEnv" -}}
{{- $ := .root -}}
{{- $outside := $.Values.mlflow.external -}}
{{- $env := include "skysweep.baseEnv" $ | fromYaml -}}
{{- $_ := set $env "SKYSWEEP_STORAGE" (printf "%s/sweeps" (include "skysweep.storageUri" $)) -}}
{{- $_ := set $env "MLFLOW_TRACKING_URI" ($outside.uri | default (printf "http://%s-mlflow:5000" (include "skysweep.name" $))) -}}
{{- /* Otherwise an actor that asked for no GPU could open one that Ray has given to another. */ -}}
{{- $_ := set $env "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO" "1" -}}
env:
  {{- include "skysweep.envList" (mergeOverwrite $env $.Values.ray.env (.env | default dict)) | trim | nindent 2 }}
  {{- include "skysweep.rayAuthEnv" $ | nindent 2 }}
  {{- if not $outside.uri }}
  - {name: MLFLOW_TRACKING_USERNAME, value: sweeps}
  {{- include "skysweep.secretEnv" (list $ "MLFLOW_TRACKING_PASSWORD" "mlflow-sweeps-password") | nindent 2 }}
  {{- end }}
{{ include "skysweep.envFrom" (list $.Values.storage.s3.credentialsSecret $outside.credentialsSecret) }}
{{- end -}}

{{- define "skysweep.rayAuthEnv" -}}
- {name: RAY_AUTH_MODE, value: token}
{{ include "skysweep.secretEnv" (list . "RAY_AUTH_TOKEN" "auth_token") }}
{{- end -}}
