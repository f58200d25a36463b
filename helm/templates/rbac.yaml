{{- $name := include "skysweep.name" . }}
{{- /* Only the head's pod gets a token. The operator grants it what the autoscaler needs. */}}
{{- range list "head" "pods" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "skysweep.metadata" (list $ .) | nindent 2 }}
  annotations: {{ toJson $.Values.serviceAccount.annotations }}
automountServiceAccountToken: {{ eq . "head" }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "skysweep.metadata" (list . "submit") | nindent 2 }}
---
# What `skysweep submit`, `status`, `logs` and `stop` need.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "skysweep.metadata" (list . "submit") | nindent 2 }}
rules:
  - {apiGroups: [ray.io], resources: [rayjobs], verbs: [create, get, list, watch, delete]}
  - {apiGroups: [ray.io], resources: [rayclusters], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create, list]}
  - {apiGroups: [""], resources: [pods, events], verbs: [list]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "skysweep.metadata" (list . "submit") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-submit}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-submit, namespace: {{ quote .Release.Namespace }}}
  {{- range .Values.rbac.submitters }}
  - {{ toJson . }}
  {{- end }}
