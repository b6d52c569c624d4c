image:
  repository: nodeagent
  # Empty means the chart's appVersion. It may end in @sha256:...
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# The settings file (docs/settings.md). The pods roll when it changes.
# While the chart has no setting to write, the agent reads a ConfigMap of yours named nodeagent, if there is one.
config: {}

# full, or labelOnly: the agent may write to no pod and no cloud. It labels its node and watches the traffic leave.
profile: full

admissionPolicy:
  # Confines each agent to its own node (SECURITY.md), and keeps a leaving pod not Ready (docs/pods.md).
  enabled: true
  # Confines evictions too. Each one then costs the API server a look at every pod of its namespace.
  evictions: false

# Gives new pods the agent's preStop hook, if the cluster serves MutatingAdmissionPolicies. See docs/rollouts.md.
holdPods: true

# More variables for the agent, as in a container's env.
env: []

serviceAccount:
  # Such as eks.amazonaws.com/role-arn.
  annotations: {}

# docs/benchmarks.md says what these rest on.
resources:
  agent:
    requests: {cpu: 50m, memory: 32Mi}
    limits: {memory: 256Mi}
  keeper:
    requests: {cpu: 1m, memory: 8Mi}
    limits: {memory: 64Mi}

nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists

# Where load balancers can check GET /in-service, on every address of the node. 0 turns it off. See docs/health-checks.md.
inServicePort: 10290

# Runs with the SELinux type that Bottlerocket lets speak to logind, and not privileged. See docs/install.md.
bottlerocket: false

kubelet:
  # kubelet's --config-dir on the host. It is mounted for config.kubelet.turnOffGracefulShutdown.
  configDir: ""
  # Runs a pod on each node that holds kubelet's graceful shutdown until the drain has ended. See docs/kubelet.md.
  gate: false

# A Secret in the release's namespace that holds the webhook's URL.
webhook:
  secretName: ""
  key: url

# For the Prometheus Operator. It scrapes config.metrics.listen, which then defaults to :10287.
podMonitor:
  enabled: false
  interval: 15s
  labels: {}

# For the Prometheus Operator: the alerts of deploy/monitoring/alerts.yaml.
prometheusRule:
  enabled: false
  labels: {}

# Gives the agent's permissions to the group nodeagent too, for agents that run as systemd units.
hostMode: false
# false installs only the permissions, for a cluster where all agents run in host mode.
daemonSet: true
