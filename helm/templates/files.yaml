apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "skysweep.metadata" (list . "files") | nindent 2 }}
data:
  # A Ray head that finds this file does not probe the clouds' metadata addresses.
  ray_bootstrap_config.yaml: "{}"
  {{- if not .Values.mlflow.external.uri }}
  prepare_mlflow.py: {{ .Files.Get "files/prepare_mlflow.py" | quote }}
  auth.ini: |
    [mlflow]
    # Sweeps must be able to log to an experiment that a person made first. Deleting stays with its owner.
    default_permission = EDIT
    database_uri = {{ include "skysweep.databaseUri" . }}
    admin_username = admin
    # Hashing the password on each request would cost more than the request.
    auth_cache_ttl_seconds = 60
  {{- end }}
