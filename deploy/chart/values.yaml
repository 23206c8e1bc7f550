# Put changes in a file of your own, and give that to Helm with --values.
image: "IMAGE"
imagePullSecrets: []

# Peers of a NetworkPolicy that may read /metrics, and with it the report, which shows when people are at home.
# While there are none, both are served only inside the pod.
metricsFrom: []

# What holds for each host, unless it says otherwise below.
defaults:
  resources:
    requests: { cpu: 100m, memory: 128Mi }
    limits: { cpu: "2", memory: 2Gi }
  storage: 5Gi
  storageClassName: ""
  tolerations: []
  affinity: {}
  # Further variables, volumes and mounts, as in a pod.
  envFrom: []
  volumes: []
  volumeMounts: []

# `service` is laid over the spec of the host's Service, and `serviceAnnotations` go on it.
hosts:
