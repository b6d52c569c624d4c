//go:build lab

// Package e2e holds the scenarios that run in the lab. They need Linux and root.
package e2e

import (
	"os"
	"testing"

	"github.com/nodeagent/nodeagent/test/lab"
)

func TestMain(m *testing.M) {
	lab.Main(m, lab.MainOptions{Images: agentImage(), OldSystemdTest: "TestRebootCommandOfAnOldSystemd"})
}

// agentImage is the archive that NODEAGENT_IMAGE names, or else the one from `make image`, if that was built.
func agentImage() []string {
	if path := os.Getenv("NODEAGENT_IMAGE"); path != "" {
		return []string{path}
	}
	const built = "../../dist/nodeagent.tar"
	if _, err := os.Stat(built); err != nil {
		return nil
	}
	return []string{built}
}
