# Experimental. docs/vgpu-installing.md has examples.

# The burst switch: true or false. Left null, it is off until `gpuhour vgpu burst on`, and upgrades leave it be.
enabled_xgpu_burst: null

image:
  repository: gpuhour-vgpu  # no image is published: build the Dockerfile's target `vgpu`, push it, and name it here
  tag: ""  # default: the chart's appVersion
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# For pods that name the scheduler `volcano`: auto, present or absent. If it is absent they get the default one.
volcano: auto

tls:  # of the webhook. By default the chart makes a certificate once, and keeps it
  secret: ""  # your own, of type kubernetes.io/tls, for gpuhour-vgpu-control.NAMESPACE.svc
  ca: ""  # its authority, as PEM

podMonitor:  # for the Prometheus Operator. The pods have prometheus.io annotations unless this is enabled
  enabled: false
  interval: 30s
  labels: {}

control:
  replicas: 2  # each serves the webhook, and one places pods
  replaceAfterSeconds: 120  # evict a pod that the scheduler refuses on its card's node for so long. 0: never
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

node:
  kubeletDir: /var/lib/kubelet
  runtimeClassName: ""  # such as nvidia, where NVIDIA's runtime is not the node's default
  reserveMiB: 0  # of each card, kept from being shared out
  excludeCards: []  # UUIDs, or indexes on every node
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
  daemonResources:  # a CPU limit is refused: a throttled daemon is late with every turn
    requests: {cpu: 250m, memory: 96Mi}
    limits: {memory: 512Mi}
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {gpuhour.io/vgpu: "true"}
  tolerations: [{operator: Exists}]
  affinity: {}
  priorityClassName: system-node-critical
