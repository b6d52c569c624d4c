#!/bin/sh
# Usage: helm.sh ARGUMENT...
# Runs the helm on PATH, or else installs one under bin/tools and runs that.
set -eu

version=4.2.0
if command -v helm >/dev/null; then
	exec helm "$@"
fi

prefix=$(cd "$(dirname "$0")/.." && pwd)/bin/tools/helm-$version
if [ ! -x "$prefix/bin/helm" ]; then
	echo "Installing helm $version in $prefix" >&2
	if ! command -v micromamba >/dev/null ||
		! micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "kubernetes-helm=$version" >&2; then
		GOBIN=$prefix/bin "${GO:-go}" install "helm.sh/helm/v4/cmd/helm@v$version"
	fi
fi
exec "$prefix/bin/helm" "$@"
