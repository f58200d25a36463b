{{- $claims := dict }}
{{- if not (or .Values.storage.s3.uri .Values.storage.claim.existingName) }}
{{- $_ := set $claims "shared" .Values.storage.claim }}
{{- end }}
{{- if not .Values.mlflow.external.uri }}
{{- $_ := set $claims "postgresql" .Values.postgresql }}
{{- end }}
{{- range $name, $claim := $claims }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "skysweep.metadata" (list $ $name) | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ $claim.accessMode | default "ReadWriteOnce" }}]
  {{- with $claim.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $claim.size }}}
{{- end }}
