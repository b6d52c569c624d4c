apiVersion: v2
name: nodeagent
description: Lets a Kubernetes node leave without a failed request
type: application
# "make dist" sets both versions in the package.
version: 0.0.0
appVersion: latest
kubeVersion: ">=1.30.0-0"
