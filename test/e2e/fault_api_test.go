//go:build lab

package e2e

import (
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/test/awsfake"
	"github.com/nodeagent/nodeagent/test/lab"
)

// dropTo makes a node's own firewall swallow what it sends to the ports, until it is lifted or the node boots.
func dropTo(n *lab.Node, ip, ports string) (lift func()) {
	rule := []string{"OUTPUT", "-t", "raw", "-d", ip, "-p", "tcp", "--dport", ports, "-j", "DROP"}
	n.Run(append([]string{"iptables", "-I"}, rule...)...)
	return func() { n.Run(append([]string{"iptables", "-D"}, rule...)...) }
}

func TestFaultAPIServerSlowOrUnreachable(t *testing.T) {
	relay := new(apiRelay)
	s := startFaultStage(t, relay.carry(faultOptions{timeout: 2 * time.Minute}))
	n := s.Node(1)

	t.Log("every answer is late, by more than the agent waits for the list of its peers")
	relay.setDelay(2200 * time.Millisecond)
	s.shutDown(n)
	t.Log(s.agentLog(n)) // kubelet drops it after two more boots
	s.wantPromises(n, promises{comeBack: func() { relay.setDelay(0) }})

	// No pod can move without the API server, so this needs both replicas where the first drain put them.
	t.Log("the API server is gone before the power-off")
	const timeout = 30 * time.Second
	s.setTimeout(n, timeout)
	dropTo(n, lab.HostIP, apiPort+":"+relayPort)
	offBy := time.Now().Add(timeout)
	s.shutDown(n)
	drain := s.wantPromises(n, promises{outcome: api.Incomplete, offBy: offBy})
	s.wantSaid(drain, "deregister: done: left "+s.group.Name, "traffic: done", "cordon: out of time while waiting for the API server")

	t.Log("it goes with the marks set and a pod detached, and the shutdown is then cancelled")
	n = s.Node(2)
	n.Poweroff()
	s.awaitLog(n, time.Minute, "started a replacement")
	s.aws.awaitHealth(s.group, s.target(n), awsfake.Draining)
	lift := dropTo(n, lab.HostIP, apiPort+":"+relayPort)
	n.Run("shutdown", "-c")
	s.awaitReport(n)
	s.wantPromises(n, promises{outcome: api.Cancelled, comeBack: func() {
		time.Sleep(5 * time.Second)
		if !s.node(n).Spec.Unschedulable {
			t.Error("the cordon went while the API server was out of reach")
		}
		lift()
	}})
}
