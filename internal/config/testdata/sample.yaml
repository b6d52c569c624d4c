# Settings for the café's cluster.
timeout: 10m
nodeGroups:
  - selector: pool=ingress
    timeout: 20m
  - selector: "!spot, tier in (batch, ci)"
    timeout: 90s
controlPlane: true
listen: "127.0.0.1:9000"
log:
  level: debug
  format: json
triggers:
  shutdown: false
  taints:
    - example.com/leaving
traffic:
  hostPorts: [80, 443]
pods:
  maxReplacements: 3
aws:
  clusterName: prod
  scheduledEvents:
    leadTime: 1h30m
