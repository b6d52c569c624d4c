//go:build lab

package e2e

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const chartDir = "../../deploy/helm/nodeagent"

// runIn runs a program outside the nodes, and returns its standard output.
func runIn(t testing.TB, dir string, argv ...string) string {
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
func (s *stage) helm(args ...string) {
	s.t.Helper()
	runIn(s.t, "", append([]string{"sh", "../../build/helm.sh", "--kubeconfig=" + s.Kubeconfig}, args...)...)
}

// installChart has the arguments of an installer, and further values in the form of --set.
func (s *stage) installChart(chart, settings string, env map[string]string, set ...string) {
	s.t.Helper()
	values := "config:\n  " + strings.ReplaceAll(settings, "\n", "\n  ") + "\nenv: ["
	for name, value := range env {
		values += fmt.Sprintf("{name: %s, value: %q}, ", name, value)
	}
	path := filepath.Join(s.t.TempDir(), "values.yaml")
	if err := os.WriteFile(path, []byte(values+"]\n"), 0o600); err != nil {
		s.t.Fatal(err)
	}
	s.helm("upgrade", "--install", "nodeagent", chart, "--namespace=kube-system", "--values="+path, "--set="+strings.Join(set, ","))
}

// wantNothingRefused looks for the API server's refusals, which need not fail a drain.
func wantNothingRefused(t testing.TB, agentLog string) {
	t.Helper()
	for line := range strings.Lines(agentLog) {
		if strings.Contains(line, "forbidden") {
			t.Errorf("the agent was refused: %s", line)
		}
	}
}
