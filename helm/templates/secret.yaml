{{- if not .Values.existingSecret }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace (include "skysweep.name" .) | dig "data" dict }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "skysweep.metadata" (list . "") | nindent 2 }}
  annotations:
    # The database outlives the release, and is of no use without its password.
    helm.sh/resource-policy: keep
data:
  {{- range list "auth_token" "postgres-password" "mlflow-admin-password" "mlflow-sweeps-password" "mlflow-secret-key" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 40 | b64enc) | quote }}
  {{- end }}
{{- end }}
