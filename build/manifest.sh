#!/bin/sh
# Usage: manifest.sh daemonset|hold-pods
# Prints what that file in deploy must hold: the chart, or its one template, with the default values.
set -eu
cd "$(dirname "$0")/.."

render() { sh build/helm.sh template nodeagent deploy/helm/nodeagent --namespace kube-system --kube-version 1.34.0 "$@"; }
if [ "$1" = daemonset ]; then
	rendered=$(render)
	cat <<'END'
# The whole install: kubectl apply -f deploy/daemonset.yaml
# Settings are optional, and go in the ConfigMap kube-system/nodeagent under the key config.yaml.
END
else
	rendered=$(render --api-versions admissionregistration.k8s.io/v1/MutatingAdmissionPolicy --show-only templates/holdpods.yaml)
	cat <<'END'
# Gives new pods the agent's preStop hook, from Kubernetes 1.36: kubectl apply -f deploy/hold-pods.yaml
# See docs/rollouts.md.
END
fi
echo '# "make manifest" renders this file from deploy/helm/nodeagent.'
# Versions of helm differ in their blank lines.
printf '%s\n' "$rendered" | sed -e 1d -e '/^# Source: /d' -e '/^ *$/d'
