//go:build lab

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/inhibit"
	"github.com/nodeagent/nodeagent/test/haproxy"
	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

const inServicePort = 10290

// handMadeBalancer sends to a port of every node, and knows nothing but its health check.
func (s *stage) handMadeBalancer(port uint16, path haproxy.Check, checkPort uint16) string {
	s.t.Helper()
	options := healthChecks()
	options.Check, options.CheckPort = path, checkPort
	balancer := haproxy.Start(s.t, *options)
	for _, n := range s.Nodes() {
		server := netip.AddrPortFrom(netip.MustParseAddr(n.IP), port)
		balancer.Add(server)
		s.eventually(time.Minute, "the balancer to find "+n.Name+" healthy", func() error { return unless(balancer.Healthy(server), "it is not") })
	}
	s.awaitServing(balancer.Addr().String())
	return balancer.Addr().String()
}

// Each balancer has another kind of check. Two more NodePorts are not used at all, and one of them has no pod.
func behindHealthChecksAlone(t *testing.T, number int) {
	withControl(t, func(s *stage) {
		const edgePort, secondPort, thirdPort, unusedPort = 80, webPort + 1, webPort + 2, webPort + 3
		s.start(lab.Options{})
		n := s.Node(number)
		s.daemonWithPorts("edge", false, corev1.ContainerPort{ContainerPort: backendPort, HostPort: edgePort})
		s.deploy(app{on: []int{1, 2}, nodePorts: []int32{webPort, secondPort, thirdPort, unusedPort}})
		s.Apply(serviceManifest("default", "old", "app: gone", "type: NodePort,"))
		s.installAgent("", nil)

		addrs := map[string]string{
			"a host port's own path": s.handMadeBalancer(edgePort, "/healthz", 0),
			"a NodePort's own path":  s.handMadeBalancer(webPort, "/healthz", 0),
			"kube-proxy":             s.handMadeBalancer(secondPort, "/healthz", 10256),
		}
		if !s.control {
			addrs["/in-service"] = s.handMadeBalancer(thirdPort, "/in-service", inServicePort)
		}
		clients := serviceClients{}
		for name, addr := range addrs {
			generator := load.Start(load.Options{Addr: addr, Rate: 40})
			s.t.Cleanup(func() { generator.Stop() })
			clients[name] = generator
		}
		// Of the 24 that reach the node, kube-proxy sends a random half to its own pod, and those leave with that.
		keptAlive := s.keepAlive("kept alive", addrs["a NodePort's own path"], 24)
		time.Sleep(3 * time.Second)

		s.wantOffWithin(s.powerOff(n, wholeDrain), noTimer)
		s.wantEachSpared(clients)
		keptAlive()
		if !s.control {
			s.wantOutcomeOf(s.lastDrain(n), api.Drained)
			s.wantLog(n, "4 entrances drained", "asked to leave", "health checks failed")
		}
	})
}

func TestHealthChecksAloneWithIptables(t *testing.T) { behindHealthChecksAlone(t, 1) }
func TestHealthChecksAloneWithNftables(t *testing.T) { behindHealthChecksAlone(t, 2) }

// The checker never lets go of the node, and each of its checks looks like a request.
func TestHealthChecksByHTTPThatGoOnHoldNothing(t *testing.T) {
	for i, mode := range []string{"iptables", "nftables"} {
		t.Run(mode, func(t *testing.T) {
			compare(t, func(s *stage) load.Result {
				s.start(lab.Options{})
				n := s.Node(i + 1)
				s.deploy(web)
				balancer := s.labelBalancer(lag, healthChecks())
				s.handMadeBalancer(webPort, "/healthz", 0)
				s.installAgent("", nil)

				traffic := s.startLoad(load.Options{Addr: balancer.Addr().String()})
				s.wantOffWithin(s.powerOff(n, wholeDrain), noTimer)
				return traffic.Stop()
			})
		})
	}
}

// statusAt returns zero for a port that does not answer.
func statusAt(n *lab.Node, port int, path string) int {
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(fmt.Sprint("http://", n.IP, ":", port, path))
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body)
	return response.StatusCode
}

func TestInServiceFailsOnlyInADrain(t *testing.T) {
	s := &stage{t: t}
	s.start(lab.Options{})
	n := s.Node(1)
	s.installAgent("", nil)
	s.awaitRollout()
	awaitChecks := func(inService, kubeProxy int) {
		t.Helper()
		s.eventually(time.Minute, "the health checks to follow", func() error {
			own, other := statusAt(n, inServicePort, "/in-service"), statusAt(n, 10256, "/healthz")
			return unless(own == inService && other == kubeProxy, "/in-service gives %d, and kube-proxy %d", own, other)
		})
	}
	awaitChecks(http.StatusOK, http.StatusOK)

	checks := load.Start(load.Options{Addr: fmt.Sprint(n.IP, ":", inServicePort), Path: "/in-service", Rate: 5, SlowEvery: -1})
	defer checks.Stop()
	s.kill(n, "agent")
	time.Sleep(3 * time.Second)
	s.replaceSettings(mistyped)
	s.eventually(time.Minute, "a new agent to find the typo", func() error {
		return unless(strings.Contains(s.eventsFor("BadSettings"), namesTheTypo), "none has")
	})
	s.replaceSettings("timeout: 66s\n")
	s.awaitRollout()
	// A pod that is deleted, like one that is replaced while it is not Ready, stops before its successor starts.
	s.Kubectl("-n", "kube-system", "delete", "pods", "-l", "app.kubernetes.io/name=nodeagent", "--timeout=45s")
	s.awaitRollout()
	s.awaitLocks(n, inhibit.AgentName, inhibit.KeeperName)
	wantNoLoss(t, checks.Stop())

	s.askForDrain(n)
	s.wantOutcomeOf(s.awaitFirstReport(n, time.Minute), api.Drained)
	awaitChecks(http.StatusServiceUnavailable, 0)
	s.Kubectl("annotate", "node", n.Name, "nodeagent/drain-")
	awaitChecks(http.StatusOK, http.StatusOK)
	s.eventually(patience, "the drain's rules to go", func() error {
		tables := n.Run("nft", "list", "tables")
		return unless(!strings.Contains(tables, "nodeagent-checks"), "%s", tables)
	})
}
