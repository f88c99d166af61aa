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

# How long a run waits, as NodeLost, for its pod on an unreachable node to be removed. Then it fails.
nodeLostTimeoutSeconds: 3600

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

# What runs may ask for. In these lists, * stands for any run of characters.
policy:
  # Runtime classes whose pods must prove that they run under gVisor.
  runtimeClasses: [gvisor]
  # Runtime classes that you vouch for, such as Kata's. Their network is checked, and their kernel is not.
  trustedRuntimeClasses: []
  # The default sandbox image is always allowed.
  images: ["*"]
  # A run sends its Secret to its model host, so narrow this where authors may not read every Secret.
  modelHosts: ["*"]
  # What sandbox.egress.allow may list, and where URL and git inputs may come from.
  egressHosts: ["*"]
  # Private or loopback ranges that egress may reach, such as 10.20.0.0/16. Link-local ones are always refused.
  privateNetworks: []
  # Paths in a sandbox pod that webhooks may change, as a NotIsolated message names them.
  podMutations: []
  allowRoot: true
  # Let a run go on, with its Isolated condition false, when a check fails.
  allowUnverified: false
  # The port on a pod's own node that must be closed to it.
  kubeletPort: 10250

# The sidecar in each sandbox pod. gVisor's own memory counts against the pod too, so leave room for it here.
runner:
  resources:
    limits: {cpu: 500m, memory: 256Mi}
    requests: {cpu: 10m, memory: 32Mi}

# The volume that holds journals. It stays when the release is uninstalled.
store:
  size: 20Gi

controller:
  # One leads, and the others stand by.
  replicas: 1
  resources:
    limits: {memory: 512Mi}
    requests: {cpu: 50m, memory: 64Mi}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

gateway:
  # A corporate proxy for model calls and sandboxes' egress. The API server is always reached directly.
  proxy:
    # Such as http://proxy.example.com:3128. Empty means none.
    url: ""
    # A Secret in the release's namespace, with the keys username and password.
    secretName: ""
    # Domains (with all names under them), addresses and CIDR ranges that are reached directly.
    noProxy: [.svc, .cluster.local]
  # PEM certificates that model calls and sandboxes' tools trust, besides the public roots.
  caBundle: ""
  resources:
    limits: {memory: 1Gi}
    requests: {cpu: 50m, memory: 64Mi}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Objects for the Prometheus Operator, whose CRDs must be installed.
monitoring:
  serviceMonitor: false
  alerts: false
  # What your Prometheus selects them by.
  labels: {}

# Who may reach the gateway through the API server to read runs' data. Each run's data also needs the key in
# its status, so this alone reveals nothing.
readers:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: system:authenticated}
