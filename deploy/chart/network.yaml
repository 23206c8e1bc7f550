{{- range $name, $layout := (.Files.Get "layout.json" | fromJson).hosts }}
{{- $host := dict "root" $ "name" $name }}
{{- $values := include "values" $host | fromJson }}
{{- with $layout.port }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $layout.service | default (include "name" $host) | quote }}
  labels: {{ include "labels" $host }}
  annotations: {{ $values.serviceAnnotations | default dict | toJson }}
{{- /* A host may be ready only once others have reached it. */}}
{{- $spec := dict "selector" (include "labels" $host | fromJson) "publishNotReadyAddresses" true "ports" (list (dict "name" "links" "port" (int .) "targetPort" "links")) }}
spec: {{- mergeOverwrite $spec ($values.service | default dict) | toYaml | nindent 2 }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "name" $host | quote }}
  labels: {{ include "labels" $host }}
spec:
  podSelector: { matchLabels: {{ include "labels" $host }} }
  policyTypes: [Ingress]
  ingress:
    {{- with $layout.port }}
    - ports: [{ port: {{ int . }} }]
    {{- end }}
    {{- with $.Values.metricsFrom }}
    - ports: [{ port: {{ int $layout.statusPort }} }]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
