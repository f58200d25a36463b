{{- /* Only a live cluster lists kinds, so this leaves `helm template` alone. */ -}}
{{- if and (.Capabilities.APIVersions.Has "apps/v1/Deployment") (not (.Capabilities.APIVersions.Has "ray.io/v1")) -}}
{{- fail "this cluster has no ray.io/v1 API; install the KubeRay operator, 1.7 or later, first" -}}
{{- end -}}
{{- if .Values.ray.standing }}
{{- $live := lookup "ray.io/v1" "RayCluster" .Release.Namespace (include "skysweep.name" .) | dig "spec" "workerGroupSpecs" list }}
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  {{- include "skysweep.metadata" (list . "") | nindent 2 }}
spec:
  # Otherwise a new image would reach only new workers, and they could not join the old head.
  upgradeStrategy: {type: Recreate}
  {{- include "skysweep.clusterSpec" (dict "root" . "own" false "autoscale" true "live" $live) | nindent 2 }}
{{- end }}
