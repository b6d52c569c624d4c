//go:build lab

package e2e

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/test/lab"
)

// agentPID is that of the node's running agent, in the node's own namespace.
func agentPID(n *lab.Node) (pid string) {
	containers := n.Run("ctr", "-n", "k8s.io", "containers", "ls", "-q", `labels."io.kubernetes.container.name"==agent`)
	for line := range strings.Lines(n.Run("ctr", "-n", "k8s.io", "tasks", "ls")) {
		if task := strings.Fields(line); len(task) == 3 && task[2] == "RUNNING" && strings.Contains(containers, task[0]) {
			return task[1]
		}
	}
	return ""
}

// killScript follows the log on the node itself, as some steps last only milliseconds.
const killScript = `log=$(ls -v /var/log/pods/kube-system_nodeagent-*/agent/*.log | tail -1)
timeout 60 tail -s 0.05 --pid="$1" -n +1 -f "$log" | { grep -qE "$2" && kill -KILL "$1"; }`

var stepDone = regexp.MustCompile(`msg="?done.* step=(\S+)`)

// powerOffAndKill kills each agent in turn when it logs its pattern, and returns with the node off.
func (s *faultStage) powerOffAndKill(n *lab.Node, patterns ...string) {
	s.t.Helper()
	pid := agentPID(n)
	n.Run("systemd-run", "--quiet", "--on-active=300ms", "--timer-property=AccuracySec=1ms", "systemctl", "poweroff")
	for _, pattern := range patterns {
		n.Run("sh", "-c", killScript, "sh", pid, pattern)
		killed, runs := time.Now(), strings.Split(s.agentLog(n), "msg=starting")
		var done []string
		for _, match := range stepDone.FindAllStringSubmatch(runs[len(runs)-1], -1) {
			done = append(done, match[1])
		}
		s.eventually(patience, "kubelet to start another agent while the keeper holds the machine", func() error {
			next := agentPID(n)
			if next == "" || next == pid {
				return unless(false, "none runs")
			}
			pid = next
			return nil
		})
		s.t.Logf("killed at %q, with %v done; another agent ran after %s", pattern, done, time.Since(killed).Round(100*time.Millisecond))
	}
	s.awaitOff(n)
}

// The late answers of the API server keep each step open for long enough to be hit.
func TestFaultAgentKilledAtEachStep(t *testing.T) {
	relay := new(apiRelay)
	s := startFaultStage(t, relay.carry(faultOptions{timeout: 3 * time.Minute}))
	relay.setDelay(100 * time.Millisecond)
	for i, patterns := range [][]string{
		{"draining the node", "done.* step=turn", "done.* step=check"},
		{"started a replacement", "evicted a pod"},
		{"done.* moved.* step=pods"},
	} {
		n := s.Node(1 + i%2)
		s.powerOffAndKill(n, patterns...)
		// The last kill may come just after the drain's end, which leaves only the keeper to be told.
		if i < 2 {
			s.wantLog(n, "resuming the drain from the journal")
		}
		s.wantPromises(n, promises{})
	}
}
