#!/bin/sh
# Usage: lint.sh VERSION ARGUMENT...
# Runs the golangci-lint on PATH, or else installs VERSION under bin/tools and runs that.
set -eu

version=$1
shift
# Its cache has the paths of the checkout that filled it, and would give that one's findings in another.
export GOLANGCI_LINT_CACHE="$PWD/bin/tools/lint-cache"
if command -v golangci-lint >/dev/null; then
	exec golangci-lint "$@"
fi

prefix=$PWD/bin/tools/golangci-lint-$version
if [ ! -x "$prefix/bin/golangci-lint" ]; then
	echo "Installing golangci-lint $version in $prefix" >&2
	if ! command -v micromamba >/dev/null ||
		! micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "golangci-lint=$version"; then
		GOBIN=$prefix/bin "${GO:-go}" install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$version"
	fi
fi
exec "$prefix/bin/golangci-lint" "$@"
