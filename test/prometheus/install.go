// Package prometheus runs a real Prometheus, and promtool, for tests.
package prometheus

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Program returns the path of prometheus or promtool. Without it the test is skipped, or fails in CI.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := Install(name)
	switch {
	case err != nil && os.Getenv("CI") == "true":
		t.Fatal(err)
	case err != nil:
		t.Skip(err)
	}
	return path
}

// Install finds the program on PATH, or else unpacks Debian's package in the user's cache.
// Installing the package would start a service.
func Install(name string) (path string, err error) {
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = "/var/tmp"
	}
	dir := filepath.Join(cache, "nodeagent-prometheus")
	path = filepath.Join(dir, name)
	// Only newer releases of Debian have a package for promtool alone.
	for _, pkg := range []string{"prometheus", "promtool"} {
		if _, missing := os.Stat(path); missing != nil {
			if err := unpack(pkg, dir); err != nil {
				return "", fmt.Errorf("put %s on PATH, as it cannot be installed: %w", name, err)
			}
		}
	}
	return path, nil
}

// unpack moves each program into place whole, as the tests of several packages may do this at once.
func unpack(pkg, dir string) error {
	const script = `mkdir -p "$2"; work=$(mktemp -d "$2/work.XXXXXX"); trap 'rm -rf "$work"' EXIT; cd "$work"
		apt-get download -qq "$1" || { apt-get update -qq; apt-get download -qq "$1"; }
		dpkg-deb -x ./*.deb .; mv usr/bin/* "$2"`
	if out, err := exec.Command("timeout", "300", "sh", "-ec", script, "sh", pkg, dir).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}
