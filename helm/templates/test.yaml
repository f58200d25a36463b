{{- /* `skysweep doctor` beside the head, and on a GPU of each group whose GPUs Ray may use. */ -}}
{{- $small := dict "cpu" "500m" "memory" "2Gi" }}
{{- $tests := dict "test" (merge (deepCopy $small) (pick .Values.ray.head "nodeSelector" "tolerations")) }}
{{- range $name, $group := include "skysweep.groups" . | fromJson }}
{{- if and $group.gpus (dig "rayResources" "GPU" 1 $group) }}
{{- $placement := pick $group "image" "env" "nodeSelector" "tolerations" "affinity" "runtimeClassName" }}
{{- $_ := set $tests (printf "test-%s" $name) (merge (dict "gpus" 1 "memory" "4Gi") $small $placement) }}
{{- end }}
{{- end }}
{{- range $name, $settings := $tests }}
{{- $pod := dict "root" $ "settings" $settings }}
{{- $env := $settings.env | default dict | deepCopy }}
{{- if $.Values.ray.standing }}
{{- $_ := set $env "RAY_ADDRESS" (printf "http://%s-head-svc:8265" (include "skysweep.name" $)) }}
{{- end }}
---
apiVersion: v1
kind: Pod
metadata:
  {{- include "skysweep.metadata" (list $ $name) | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "skysweep.podBasics" $pod | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: doctor
      command: [skysweep, doctor]
      {{- include "skysweep.containerBasics" $pod | nindent 6 }}
      {{- include "skysweep.clientEnv" (dict "root" $ "env" $env) | nindent 6 }}
      volumeMounts:
        {{- include "skysweep.storageMounts" $ | nindent 8 }}
  volumes:
    {{- include "skysweep.storageVolumes" $ | nindent 4 }}
{{- end }}
