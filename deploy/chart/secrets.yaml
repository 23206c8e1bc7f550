{{- $layout := .Files.Get "layout.json" | fromJson -}}
# A secret, since a pipeline and its files may hold passwords.
apiVersion: v1
kind: Secret
metadata:
  name: "{{ .Release.Name }}-pipeline"
data: {{- (.Files.Glob "pipeline/*").AsSecrets | nindent 2 }}
{{- range $name, $_ := $layout.hosts }}
{{- $host := dict "root" $ "name" $name }}
---
apiVersion: v1
kind: Secret
metadata:
  name: "{{ include "name" $host }}-environment"
  labels: {{ include "labels" $host }}
data:
  {{- range $variable, $value := printf "hosts/%s/environment.json" $name | $.Files.Get | fromJson }}
  {{ quote $variable }}: {{ b64enc $value | quote }}
  {{- end }}
{{- if $layout.certificates }}
---
apiVersion: v1
kind: Secret
metadata:
  name: "{{ include "name" $host }}-certificates"
  labels: {{ include "labels" $host }}
data: {{- (printf "hosts/%s/certificates/*" $name | $.Files.Glob).AsSecrets | nindent 2 }}
{{- end }}
{{- end }}
