#!/bin/sh
# Checks the AWS templates without contacting AWS or a provider registry.
#
#   check.sh             lint the CloudFormation; check the Terraform's syntax and format
#   check.sh --validate  also check the Terraform against the AWS provider's schema (a 300 MB download)
#
# What is missing comes from conda-forge, and is kept in $NODEAGENT_AWS_TOOLS.
set -eu

case "$*" in
"" | --validate) ;;
*)
	echo "usage: $0 [--validate]" >&2
	exit 2
	;;
esac

here=$(cd "$(dirname "$0")" && pwd)
tools=${NODEAGENT_AWS_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/nodeagent/aws-tools}

install_package() {
	if ! command -v micromamba >/dev/null; then
		echo "$1 is missing: install it, or install micromamba so that this script can" >&2
		exit 1
	fi
	echo "installing $1 from conda-forge"
	micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$tools/$1" "$1"
}

# need PROGRAM PACKAGE
need() {
	"$1" --version >/dev/null 2>&1 && return
	[ -x "$tools/$2/bin/$1" ] || install_package "$2"
	PATH=$tools/$2/bin:$PATH
}

need cfn-lint cfn-lint
need tofu opentofu

cfn-lint "$here/cloudformation.yaml"
echo "CloudFormation: no findings"
TF_CLI_CONFIG_FILE=/dev/null tofu fmt -check -diff "$here/terraform"
echo "Terraform: syntax and format are right"
[ $# -gt 0 ] || exit 0

find_provider() {
	find "$tools/terraform-provider-aws" -type f -name 'terraform-provider-aws_v*' 2>/dev/null | head -n 1
}
[ -n "$(find_provider)" ] || install_package terraform-provider-aws
provider=$(find_provider)

# An override makes OpenTofu use that one file, with no init and so no registry.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp "$here"/terraform/*.tf "$scratch"
cat >"$scratch/tofurc" <<RC
provider_installation {
  dev_overrides { "hashicorp/aws" = "$(dirname "$provider")" }
}
RC
TF_CLI_CONFIG_FILE=$scratch/tofurc tofu -chdir="$scratch" validate -no-color
