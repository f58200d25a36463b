{{- /* The password stays out of the URI, which shows in logs; libpq reads PGPASSWORD. */ -}}
{{- define "skysweep.databaseUri" -}}
postgresql+psycopg://mlflow@{{ include "skysweep.name" . }}-postgresql:5432/mlflow
{{- end -}}

{{- if not .Values.mlflow.external.uri }}
{{- $pod := dict "root" . "settings" .Values.postgresql "uid" 999 }}
apiVersion: v1
kind: Service
metadata:
  {{- include "skysweep.metadata" (list . "postgresql") | nindent 2 }}
spec:
  selector:
    {{- include "skysweep.componentSelector" (list . "postgresql") | nindent 4 }}
  ports:
    - {name: postgresql, port: 5432}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "skysweep.metadata" (list . "postgresql") | nindent 2 }}
spec:
  serviceName: {{ include "skysweep.name" . }}-postgresql
  selector:
    matchLabels:
      {{- include "skysweep.componentSelector" (list . "postgresql") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "skysweep.componentSelector" (list . "postgresql") | nindent 8 }}
    spec:
      {{- include "skysweep.podBasics" $pod | nindent 6 }}
      containers:
        - name: postgresql
          {{- include "skysweep.containerBasics" $pod | nindent 10 }}
          command:
            - bash
            - -ec
            # The directory is renamed only once it is complete, so that the first start can be interrupted.
            - |
              if [ ! -d "$PGDATA" ]; then
                rm -rf "$PGDATA.new"
                initdb -D "$PGDATA.new" -U mlflow -E UTF8 --auth=scram-sha-256 --pwfile=<(printf %s "$PGPASSWORD")
                echo "host all all all scram-sha-256" >>"$PGDATA.new/pg_hba.conf"
                echo "CREATE DATABASE mlflow" | postgres --single -D "$PGDATA.new" postgres
                mv "$PGDATA.new" "$PGDATA"
              fi
              chmod 0700 "$PGDATA"
              exec postgres -c listen_addresses='*' -c unix_socket_directories=
          env:
            - {name: PGDATA, value: /var/lib/postgresql/mlflow}
            {{- include "skysweep.secretEnv" (list . "PGPASSWORD" "postgres-password") | nindent 12 }}
          ports:
            - {name: postgresql, containerPort: 5432}
          readinessProbe:
            exec:
              command: [pg_isready, --host=127.0.0.1, --username=mlflow]
            timeoutSeconds: 5
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: {{ include "skysweep.name" . }}-postgresql}
{{- end }}
