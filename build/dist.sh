#!/bin/sh
# Usage: dist.sh VERSION DIRECTORY ARCHITECTURE...
# Writes a release's packages to DIRECTORY/VERSION. "make dist" runs it.
set -eu
umask 022

fail() {
	echo "dist: $1" >&2
	exit 1
}

[ $# -ge 3 ] || fail "name at least one architecture, as in ARCHES=amd64"
described=$1 parent=$2
shift 2
command -v dpkg-deb >/dev/null || fail "dpkg-deb is missing: install the package dpkg"
tar --version | grep -q GNU || fail "the archives need GNU tar"
case $described in
'' | *[!0-9A-Za-z.-]*) fail "the version \"$described\" may hold only letters, digits, dots and hyphens" ;;
esac

# Helm takes only a semantic version, and git describes a commit with no tag by its hash.
version=${described#v}
echo "$version" | grep -Eq '^[0-9]+\.[0-9]+\.[0-9]+(-.+)?$' || version=0.0.0-g$described
# To dpkg, 1.0.0~rc1 comes before 1.0.0, and 1.0.0+3.gabc after it.
deb_version=$(echo "$version" | sed -E 's/-([0-9]+)-g/+\1.g/; s/-/~/g')

# One commit gives the same archives and .deb packages, whenever it is built.
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || echo 0)}
export SOURCE_DATE_EPOCH

mkdir -p "$parent"
work=$(mktemp -d "$parent/.dist-XXXXXX")
trap 'rm -rf "$work"' EXIT
trap 'exit 1' INT TERM
out=$work/out
mkdir "$out"

archive() {
	ln -s nodeagent "$work/$1/kubectl-nodeagent"
	mkdir "$work/$1/systemd"
	install -m 644 systemd/*.service "$work/$1/systemd"
	tar -C "$work/$1" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" \
		-czf "$out/nodeagent_${version}_linux_$1.tar.gz" nodeagent kubectl-nodeagent systemd
}

deb() {
	root=$work/deb-$1
	mkdir -p "$root/DEBIAN" "$root/etc/nodeagent" "$root/usr/bin" "$root/usr/lib/systemd/system"
	cp -P "$work/$1/nodeagent" "$work/$1/kubectl-nodeagent" "$root/usr/bin"
	install -m 644 systemd/*.service "$root/usr/lib/systemd/system"
	install -m 755 build/deb/postinst build/deb/prerm build/deb/postrm "$root/DEBIAN"
	sed "s/@VERSION@/$deb_version/; s/@ARCH@/$1/" build/deb/control >"$root/DEBIAN/control"
	# Every dpkg reads gzip.
	dpkg-deb --root-owner-group -Zgzip --build "$root" "$out/nodeagent_${version}_$1.deb" >/dev/null
}

for arch; do
	shift
	case $arch in
	amd64 | arm64) ;;
	*) fail "there are packages for amd64 and arm64, not for \"$arch\"" ;;
	esac
	"${MAKE:-make}" -s build ARCH="$arch" VERSION="$version" BINARY="$work/$arch/nodeagent"
	archive "$arch"
	deb "$arch"
	set -- "$@" "$work/$arch/nodeagent"
done
"${GO:-go}" run -trimpath ./build/image -certs "${CA_CERTS:-}" -name "nodeagent:$version" -out "$out/nodeagent_${version}_image.tar" "$@" >/dev/null
sh build/helm.sh package deploy/helm/nodeagent --version "$version" --app-version "$version" --destination "$out" >/dev/null
(cd "$out" && sha256sum nodeagent* >SHA256SUMS)

rm -rf "${parent:?}/$version"
mv "$out" "$parent/$version"
ls -d "$parent/$version"/*
