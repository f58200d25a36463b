{{/* Short enough that the operator's suffixes never truncate it. */}}
{{- define "skysweep.name" -}}
{{- $name := contains "skysweep" .Release.Name | ternary .Release.Name (printf "%s-skysweep" .Release.Name) -}}
{{- if or (gt (len $name) 40) (not (regexMatch "^[a-z][-a-z0-9]*$" $name)) -}}
{{- fail (printf "%s: choose a release name that starts with a letter, has no dots and leaves this within 40 characters" $name) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{- define "skysweep.secretName" -}}
{{ .Values.existingSecret | default (include "skysweep.name" .) }}
{{- end -}}

{{- define "skysweep.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}

{{/* Selects every pod of the release. The operator owns app.kubernetes.io/name on Ray's pods. */}}
{{- define "skysweep.selector" -}}
app.kubernetes.io/part-of: skysweep
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Takes (list $ component). */}}
{{- define "skysweep.componentSelector" -}}
{{ include "skysweep.selector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* Takes (list $ suffix). */}}
{{- define "skysweep.metadata" -}}
{{- $ := first . -}}
name: {{ list (include "skysweep.name" $) (last .) | compact | join "-" }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "skysweep.componentSelector" (list $ (last . | default "ray")) | nindent 2 }}
  app.kubernetes.io/managed-by: {{ $.Release.Service }}
  helm.sh/chart: {{ $.Chart.Name }}-{{ $.Chart.Version }}
{{- end -}}
