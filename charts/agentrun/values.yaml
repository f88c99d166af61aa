image:
  # Where `make push REGISTRY=...` put the images.
  registry: localhost
  pullPolicy: IfNotPresent
  # Names of pull secrets. Sandbox pods use them too, so they must also exist in each namespace that has runs.
  pullSecrets: []
  # An empty tag means the chart's appVersion.
  operator: {repository: agentrun-operator, tag: ""}
  runner: {repository: agentrun-runner, tag: ""}
  sandbox: {repository: agentrun-sandbox, tag: ""}

# The namespaces whose runs are served; they must exist. Empty means all, with cluster-wide roles.
namespaces: []

# The StorageClass for workspaces and the store. Empty means the cluster's default.
storageClassName: ""

# A level such as debug, or a list such as info,kube=debug.
logLevel: info

# What a run gets where neither it nor its profile says otherwise. Any field of a SandboxProfile may go here.
sandbox:
  runtimeClassName: gvisor
  resources:
    limits: {cpu: "1", memory: 1Gi}
    requests: {cpu: 50m, memory: 128Mi}
  maxProcesses: 256
  tmpSize: 256Mi
  workspace:
    size: 1Gi

# The sidecar in each sandbox pod. gVisor's own memory counts against the pod too, so leave room for it here.
runner:
  resources:
    limits: {cpu: 500m, memory: 256Mi}
    requests: {cpu: 10m, memory: 32Mi}

# The volume that holds journals. It stays when the release is uninstalled.
store:
  size: 20Gi

controller:
  resources:
    limits: {memory: 512Mi}
    requests: {cpu: 50m, memory: 64Mi}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

gateway:
  resources:
    limits: {memory: 1Gi}
    requests: {cpu: 50m, memory: 64Mi}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Who may reach the gateway through the API server to read runs' data. Each run's data also needs the key in
# its status, so this alone reveals nothing.
readers:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: system:authenticated}
