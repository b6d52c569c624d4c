//go:build lab

package e2e

import (
	"bytes"
	"os/exec"
	"testing"
)

const chartDir = "../../deploy/helm/nodeagent"

// runIn runs a program outside the nodes, and returns its standard output.
func runIn(t *testing.T, dir string, argv ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return string(out)
}

// helm runs the real helm as the administrator. The lab has no network to install it by: make e2e does that first.
func (s *stage) helm(args ...string) string {
	s.t.Helper()
	return runIn(s.t, "", append([]string{"sh", "../../build/helm.sh", "--kubeconfig=" + s.Kubeconfig}, args...)...)
}
