{{/* Each of these takes the chart's `root` and a host's `name`. */}}

{{- define "name" -}}
{{- $name := printf "%s-%s" .root.Release.Name .name -}}
{{- if gt (len $name) 52 }}{{ fail (printf "%s has over 52 letters; give the release a shorter name" $name) }}{{ end -}}
{{- $name -}}
{{- end }}

{{- define "labels" -}}
{{- dict "app.kubernetes.io/name" "mlflow-iot" "app.kubernetes.io/instance" .root.Release.Name "app.kubernetes.io/component" .name | toJson -}}
{{- end }}

{{- define "values" -}}
{{- mergeOverwrite (deepCopy .root.Values.defaults) (get .root.Values.hosts .name | default dict) | toJson -}}
{{- end }}

{{- define "claim" -}}
{{- $values := include "values" . | fromJson -}}
accessModes: [ReadWriteOnce]
resources: { requests: { storage: {{ $values.storage | quote }} } }
{{- with $values.storageClassName }}
storageClassName: {{ quote . }}
{{- end }}
{{- end }}

{{- define "pod" -}}
{{- $layout := .root.Files.Get "layout.json" | fromJson -}}
{{- $host := get $layout.hosts .name -}}
{{- $values := include "values" . | fromJson -}}
{{- $name := include "name" . -}}
{{- $status := int $host.statusPort -}}
metadata:
  labels: {{ include "labels" . }}
  annotations: { mlflow-iot/digest: {{ quote $host.digest }} }
spec:
  {{- if $layout.job }}
  restartPolicy: OnFailure
  {{- end }}
  automountServiceAccountToken: false
  # These would set variables that a pipeline may read.
  enableServiceLinks: false
  imagePullSecrets: {{ toJson .root.Values.imagePullSecrets }}
  nodeSelector: {{ $values.nodeSelector | default dict | toJson }}
  tolerations: {{ toJson $values.tolerations }}
  affinity: {{ toJson $values.affinity }}
  securityContext:
    runAsNonRoot: true
    runAsUser: {{ int $layout.user }}
    runAsGroup: {{ int $layout.user }}
    fsGroup: {{ int $layout.user }}
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: { type: RuntimeDefault }
    {{- if and $host.port (lt (int $host.port) 1024) }}
    sysctls: [{ name: net.ipv4.ip_unprivileged_port_start, value: "{{ int $host.port }}" }]
    {{- end }}
  containers:
    - name: mlflow-iot
      image: {{ quote .root.Values.image }}
      args: {{ printf "--listen=%s:%d" (empty .root.Values.metricsFrom | ternary "127.0.0.1" "0.0.0.0") $status | append $host.arguments | toJson }}
      workingDir: {{ $layout.work }}
      envFrom: {{ prepend $values.envFrom (dict "secretRef" (dict "name" (print $name "-environment"))) | toJson }}
      ports:
        {{- with $host.port }}
        - { name: links, containerPort: {{ int . }} }
        {{- end }}
        {{- if .root.Values.metricsFrom }}
        - { name: metrics, containerPort: {{ $status }} }
        {{- end }}
      resources: {{ toJson $values.resources }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
      {{- /* /health also fails while a broker is away, which no restart mends. */}}
      {{- range $probe := list (list "startup" "metrics" 60) (list "liveness" "metrics" 6) (list "readiness" "health" 3) }}
      {{ index $probe 0 }}Probe:
        exec: { command: [wget, -q, -O, /dev/null, "http://127.0.0.1:{{ $status }}/{{ index $probe 1 }}"] }
        timeoutSeconds: 10
        failureThreshold: {{ index $probe 2 }}
      {{- end }}
      volumeMounts:
        - { name: state, mountPath: {{ $layout.work }} }
        - { name: scratch, mountPath: /tmp }
        {{- range $number, $file := $layout.files }}
        - { name: pipeline, subPath: "{{ $number }}", mountPath: {{ toJson $file.path }}, readOnly: true }
        {{- end }}
        {{- with $layout.certificates }}
        - { name: certificates, mountPath: {{ . }}, readOnly: true }
        {{- end }}
        {{- range $values.volumeMounts }}
        - {{ toJson . }}
        {{- end }}
  volumes:
    - { name: scratch, emptyDir: {} }
    - name: pipeline
      secret:
        secretName: "{{ .root.Release.Name }}-pipeline"
        items:
          {{- range $number, $file := $layout.files }}
          - { key: "{{ $number }}", path: "{{ $number }}", mode: {{ int $file.mode }} }
          {{- end }}
    {{- if $layout.certificates }}
    - { name: certificates, secret: { secretName: "{{ $name }}-certificates", defaultMode: 288 } } # 0440
    {{- end }}
    {{- if $layout.job }}
    - { name: state, persistentVolumeClaim: { claimName: "state-{{ $name }}" } }
    {{- end }}
    {{- range $values.volumes }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
