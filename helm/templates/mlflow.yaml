{{- define "skysweep.mlflowContainer" -}}
{{ include "skysweep.containerBasics" (dict "root" . "settings" .Values.mlflow) }}
env:
  {{- include "skysweep.envList" (include "skysweep.baseEnv" . | fromYaml) | trim | nindent 2 }}
  - {name: MLFLOW_BACKEND_STORE_URI, value: {{ include "skysweep.databaseUri" . | quote }}}
  - {name: MLFLOW_AUTH_CONFIG_PATH, value: /etc/skysweep/auth.ini}
  - {name: MLFLOW_SERVER_ENABLE_JOB_EXECUTION, value: "false"}
  {{- include "skysweep.secretEnv" (list . "PGPASSWORD" "postgres-password") | nindent 2 }}
  {{- include "skysweep.secretEnv" (list . "MLFLOW_AUTH_ADMIN_PASSWORD" "mlflow-admin-password") | nindent 2 }}
  {{- include "skysweep.secretEnv" (list . "SWEEPS_PASSWORD" "mlflow-sweeps-password") | nindent 2 }}
  {{- include "skysweep.secretEnv" (list . "MLFLOW_FLASK_SERVER_SECRET_KEY" "mlflow-secret-key") | nindent 2 }}
{{ include "skysweep.envFrom" (list .Values.storage.s3.credentialsSecret) }}
volumeMounts:
  {{- include "skysweep.storageMounts" . | nindent 2 }}
  - {name: files, mountPath: /etc/skysweep}
{{- end -}}

{{- if not .Values.mlflow.external.uri }}
{{- $service := printf "%s-mlflow" (include "skysweep.name" .) }}
{{- $inNamespace := printf "%s.%s" $service .Release.Namespace }}
{{- /* MLflow matches the Host header exactly, port included. */}}
{{- $hosts := list }}
{{- range concat (list "localhost" "127.0.0.1" $service $inNamespace (print $inNamespace ".svc") (print $inNamespace ".svc.cluster.local")) .Values.mlflow.extraHosts }}
{{- $hosts = concat $hosts (list . (print . ":*")) }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "skysweep.metadata" (list . "mlflow") | nindent 2 }}
spec:
  selector:
    {{- include "skysweep.componentSelector" (list . "mlflow") | nindent 4 }}
  ports:
    - {name: http, port: 5000}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "skysweep.metadata" (list . "mlflow") | nindent 2 }}
spec:
  # The old server must be gone before the schema moves. Sweeps spool their results meanwhile.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "skysweep.componentSelector" (list . "mlflow") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "skysweep.componentSelector" (list . "mlflow") | nindent 8 }}
    spec:
      {{- include "skysweep.podBasics" (dict "root" . "settings" .Values.mlflow) | nindent 6 }}
      initContainers:
        - name: migrate
          command: [python, /etc/skysweep/prepare_mlflow.py]
          {{- include "skysweep.mlflowContainer" . | nindent 10 }}
      containers:
        - name: mlflow
          command:
            - mlflow
            - server
            - --app-name=basic-auth
            - --host=0.0.0.0
            - --port=5000
            - --workers={{ int .Values.mlflow.workers }}
            - {{ printf "--artifacts-destination=%s/mlflow" (include "skysweep.storageUri" .) | quote }}
            - {{ printf "--allowed-hosts=%s" (join "," $hosts) | quote }}
            {{- with .Values.mlflow.extraHosts }}
            - {{ printf "--cors-allowed-origins=https://%s" (join ",https://" .) | quote }}
            {{- end }}
          {{- include "skysweep.mlflowContainer" . | nindent 10 }}
          ports:
            - {name: http, containerPort: 5000}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 3
            failureThreshold: 100
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 12
      volumes:
        {{- include "skysweep.storageVolumes" . | nindent 8 }}
        - name: files
          configMap: {name: {{ include "skysweep.name" . }}-files}
{{- end }}
