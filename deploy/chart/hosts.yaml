{{- $layout := .Files.Get "layout.json" | fromJson }}
{{- range $name, $_ := .Values.hosts }}
{{- if not (hasKey $layout.hosts $name) }}{{ fail (printf "this chart has no host %s" $name) }}{{ end }}
{{- end }}
{{- range $name, $_ := $layout.hosts }}
{{- $host := dict "root" $ "name" $name }}
{{- if $layout.job }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: "state-{{ include "name" $host }}"
  labels: {{ include "labels" $host }}
  annotations: { helm.sh/resource-policy: keep }
spec: {{- include "claim" $host | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "name" $host | quote }}
  labels: {{ include "labels" $host }}
spec:
  template: {{- include "pod" $host | nindent 4 }}
{{- else }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "name" $host | quote }}
  labels: {{ include "labels" $host }}
spec:
  # A host's state has one owner. To spread a stage, give the pipeline more hosts.
  replicas: 1
  podManagementPolicy: Parallel
  selector: { matchLabels: {{ include "labels" $host }} }
  template: {{- include "pod" $host | nindent 4 }}
  volumeClaimTemplates:
    - metadata: { name: state }
      spec: {{- include "claim" $host | nindent 8 }}
{{- end }}
{{- end }}
