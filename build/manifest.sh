#!/bin/sh
# Prints what deploy/daemonset.yaml must hold: the chart with its default values.
set -eu
cd "$(dirname "$0")/.."

rendered=$(sh build/helm.sh template nodeagent deploy/helm/nodeagent --namespace kube-system --kube-version 1.34.0)
cat <<'END'
# The whole install: kubectl apply -f deploy/daemonset.yaml
# Settings are optional, and go in the ConfigMap kube-system/nodeagent under the key config.yaml.
# "make manifest" renders this file from deploy/helm/nodeagent.
END
# Versions of helm differ in their blank lines.
printf '%s\n' "$rendered" | sed -e 1d -e '/^# Source: /d' -e '/^ *$/d'
