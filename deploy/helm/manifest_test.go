// Package helm tests the chart with the real helm.
package helm

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// script runs one of those in build/.
func script(name string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command("sh", append([]string{"../../build/" + name}, args...)...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", name, err, &stderr)
	}
	return string(out), nil
}

func TestManifestIsRenderedFromTheChart(t *testing.T) {
	// go test caches by the files that the test itself opens.
	if err := os.CopyFS(t.TempDir(), os.DirFS("nodeagent")); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"daemonset", "hold-pods"} {
		rendered, err := script("manifest.sh", name)
		if err != nil {
			t.Fatal(err)
		}
		committed, err := os.ReadFile("../" + name + ".yaml")
		if err != nil {
			t.Fatal(err)
		}
		want, got := strings.SplitAfter(rendered, "\n"), strings.SplitAfter(string(committed), "\n")
		for i := range min(len(want), len(got)) {
			if got[i] != want[i] {
				t.Fatalf("line %d of deploy/%s.yaml is %q, and the chart gives %q: change the chart and run make manifest", i+1, name, got[i], want[i])
			}
		}
	}
}
