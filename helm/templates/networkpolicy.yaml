{{- /* One policy per component. Takes a dict of root, component and rules, each with from and optionally ports. */ -}}
{{- define "skysweep.ingressPolicy" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "skysweep.metadata" (list .root .component) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "skysweep.componentSelector" (list .root .component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- range .rules }}
    {{- /* A rule with an empty `from` would admit everyone. */}}
    {{- if .from }}
    - from: {{ toJson .from }}
      {{- with .ports }}
      ports:
        {{- range . }}
        - {protocol: TCP, port: {{ . }}}
        {{- end }}
      {{- end }}
    {{- end }}
    {{- end }}
{{- end }}

{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $release := list (dict "podSelector" (dict "matchLabels" (include "skysweep.selector" $ | fromYaml))) }}
{{- $pods := dict }}
{{- range list "ray" "mlflow" }}
{{- $_ := set $pods . (list (dict "podSelector" (dict "matchLabels" (include "skysweep.componentSelector" (list $ .) | fromYaml)))) }}
{{- end }}
{{- $ports := list 443 6443 }}
{{- range compact (list $.Values.storage.s3.endpoint $.Values.mlflow.external.uri) }}
{{- $port := regexFind ":[0-9]+$" (urlParse .).host | trimPrefix ":" | default (hasPrefix "https" . | ternary 443 80) }}
{{- $ports = append $ports (int $port) }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "skysweep.metadata" (list $ "default") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "skysweep.selector" $ | nindent 6 }}
  policyTypes: [Ingress, Egress]
  egress:
    - to: {{ toJson $release }}
    - ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
    # S3 and an outside MLflow, but not the link-local range that holds the clouds' metadata.
    - to:
        - namespaceSelector: {}
        - ipBlock: {cidr: 0.0.0.0/0, except: [169.254.0.0/16]}
        - ipBlock: {cidr: "::/0", except: ["fe80::/10", "fd00:ec2::/32"]}
      ports:
        {{- range uniq $ports }}
        - {protocol: TCP, port: {{ . }}}
        {{- end }}
    {{- range .extraEgress }}
    - {{ toJson . }}
    {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "skysweep.metadata" (list $ "autoscaler") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "skysweep.componentSelector" (list $ "ray") | nindent 6 }}
      ray.io/node-type: head
  policyTypes: [Egress]
  egress:
    # The API server. This rule names no peer, because under Cilium no ipBlock matches a node's address.
    - ports:
        {{- range .apiServerPorts }}
        - {protocol: TCP, port: {{ int . }}}
        {{- end }}
{{- include "skysweep.ingressPolicy" (dict "root" $ "component" "ray" "rules" (list
  (dict "from" $pods.ray)
  (dict "from" (concat $release .operator .clients) "ports" (list 8265))
  (dict "from" .prometheus "ports" (list 8080 44217 44227)))) }}
{{- if not $.Values.mlflow.external.uri }}
{{- include "skysweep.ingressPolicy" (dict "root" $ "component" "mlflow" "rules" (list
  (dict "from" (concat $release .clients) "ports" (list 5000)))) }}
{{- include "skysweep.ingressPolicy" (dict "root" $ "component" "postgresql" "rules" (list
  (dict "from" $pods.mlflow "ports" (list 5432)))) }}
{{- end }}
{{- end }}
{{- end }}
