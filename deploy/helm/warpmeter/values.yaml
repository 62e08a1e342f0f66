image:
  # Where you pushed the image of deploy/Containerfile.
  repository: ""
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Each of these namespaces gets a claim called "warpmeter", which its pods mount to be measured.
workloadNamespaces: []

# The node's folder for the library and the socket. It must not be mounted noexec, as /run often is.
hostFolder: /var/lib/warpmeter
kubeletFolder: /var/lib/kubelet

# Without it, counts still arrive, but with no PID, pod or GPU memory.
hostPID: true
# Lets the agent see which processes lack the library, and read those processes' ranks.
readProcesses: false
# Lets the agent ask the API server for pods' owners and labels. Its account can then get any pod of the cluster.
readPods: false
# The keys of pods' labels, and of jobs' WARPMETER_LABELS, that reach the series. At most 8.
labelKeys: []
# Asks every measured pod for windows of hardware counters. The node's driver must allow them to all users.
hardwareCounters: false

port: 9400
# Scrapes name every tenant's processes and kernels, so they need a bearer token.
token:
  enabled: true
  # A secret whose key "token" holds it. If empty, the chart makes RELEASE-scrape-token. Name your own
  # where the chart is rendered without the cluster, as by Argo CD, or each rendering makes a new token.
  secret: ""
# Other exporters' names to add, such as [dcgm].
compat: []
# Groups of metrics to leave out. A pod sees its own network and mounts, not the node's.
without: [network, disk]

otlp:
  # Nothing is sent without one.
  url: ""
  # Such as dynatrace.
  preset: ""
  # A secret whose key "headers" holds OTEL_EXPORTER_OTLP_HEADERS.
  headersSecret: ""

podMonitor:
  enabled: false
  interval: 30s
  labels: {}

extraArgs: []
extraEnv: []

# The class of NVIDIA's runtime. Empty where that runtime is the default.
runtimeClassName: nvidia
priorityClassName: ""
# Leaves a node while NVIDIA's GPU Operator upgrades its driver or changes MIG. It does nothing without the Operator.
followGpuOperator: true
nodeSelector: {}
tolerations:
  - key: nvidia.com/gpu
    operator: Exists
resources:
  requests:
    cpu: 10m
    memory: 64Mi
