{{- if and .Values.monitoring.podMonitors (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1") }}
{{- range $type, $ports := dict "head" (list "metrics" "as-metrics" "dash-metrics") "worker" (list "metrics") }}
{{- $metadata := include "skysweep.metadata" (list $ $type) | fromYaml }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- merge $metadata (dict "labels" $.Values.monitoring.labels) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "skysweep.selector" $ | nindent 6 }}
      ray.io/node-type: {{ $type }}
  podMetricsEndpoints:
    {{- range $ports }}
    - port: {{ . }}
      # With token auth on, Ray's metrics ports ask for the token too.
      authorization:
        credentials: {name: {{ include "skysweep.secretName" $ | quote }}, key: auth_token}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_ray_io_cluster], targetLabel: ray_io_cluster}
    {{- end }}
{{- end }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
{{- $dashboard := .Files.Get "files/dashboard.yaml" | fromYaml }}
{{- $panels := list }}
{{- range $index, $panel := $dashboard.panels }}
{{- $panels = append $panels (dict
  "id" (add1 $index)
  "type" "timeseries"
  "title" .title
  "datasource" (dict "type" "prometheus" "uid" "${datasource}")
  "gridPos" (dict "w" 8 "h" 8 "x" (mod $index 3 | mul 8) "y" (div $index 3 | mul 8))
  "fieldConfig" (dict "defaults" (dict "unit" (.unit | default "short")))
  "targets" (list (dict "refId" "A" "expr" .expr "legendFormat" .legend))) }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "skysweep.metadata" (list . "dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  skysweep.json: {{ set $dashboard "panels" $panels | toJson | quote }}
{{- end }}
