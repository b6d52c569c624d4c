//go:build lab

package e2e

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/client-go/util/cert"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

const quickQuiet = "traffic: {quietFloor: 2s}"

func powerOffTogether(nodes ...*lab.Node) {
	var all sync.WaitGroup
	for _, n := range nodes {
		all.Go(func() { _, _ = n.TryRun("systemctl", "poweroff") }) // the node may go off before it answers
	}
	all.Wait()
}

func (s *stage) lastDrain(n *lab.Node) api.Drain {
	s.t.Helper()
	record, err := readJournal(n)
	if err != nil || record.Last == nil {
		s.t.Fatalf("the journal on %s has no drain: %v", n.Name, err)
	}
	return *record.Last
}

func stepOf(drain api.Drain, name string) api.Step {
	for _, s := range drain.Steps {
		if s.Name == name {
			return s
		}
	}
	return api.Step{}
}

func (s *stage) condition(n *lab.Node, kind string) string {
	return s.Kubectl("get", "node", n.Name, "-o", fmt.Sprintf(`jsonpath={range .status.conditions[?(@.type==%q)]}{.status} {.reason}{end}`, kind))
}

func (s *stage) awaitNoTurns() {
	s.t.Helper()
	s.eventually(time.Minute, "every turn to be free", func() error {
		turns := s.Kubectl("-n", "kube-system", "get", "leases", "-l", "nodeagent/turn", "-o", "name")
		return unless(turns == "", "left behind: %s", turns)
	})
}

// Both replicas are on the two nodes that go.
func TestFaultTwoOfThreeNodesTakeTurns(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		s.start(lab.Options{Nodes: 3})
		s.deploy(web)
		balancer := s.labelBalancer(3*time.Second, healthChecks())
		s.installAgent(quickQuiet, nil)
		if !s.control {
			s.Kubectl("wait", "nodes", "--all", "--for=condition="+api.ConditionProtected)
		}
		traffic := s.startLoad(load.Options{Addr: balancer.Addr().String()})
		powerOffTogether(s.Node(1), s.Node(2))
		s.Node(1).WaitOff(wholeDrain)
		s.Node(2).WaitOff(wholeDrain)
		time.Sleep(aftermath)
		if s.control {
			return traffic.Stop()
		}

		first, second := s.lastDrain(s.Node(1)), s.lastDrain(s.Node(2))
		if second.Ended.Before(first.Ended) {
			first, second = second, first
		}
		s.t.Logf("the first: %s; the second: %s", first.Summary(), second.Summary())
		for _, name := range []string{"label", "pods"} {
			if began := stepOf(second, name).Started; began.Before(first.Ended) {
				s.t.Errorf("the second node's step %s began %s before the first node was done", name, first.Ended.Sub(began))
			}
		}
		for _, n := range s.Nodes()[:2] {
			s.wantLog(n, drainedCleanly)
			if got := s.condition(n, api.ConditionDraining) + ", " + s.condition(n, api.ConditionDrained); got != "False Drained, True MachineLeaving" {
				s.t.Errorf("%s went off with the conditions %s", n.Name, got)
			}
		}
		s.background("release", "n1").want(0, "no longer wait for n1")
		s.Kubectl("delete", "node", "n2")
		s.awaitNoTurns()
		s.wantNoDetachedPod()
		return traffic.Stop()
	})
}

func TestFaultDeadHoldersTurnRunsOut(t *testing.T) {
	s := &stage{t: t}
	s.start(lab.Options{Nodes: 3})
	s.deploy(app{on: []int{2, 3}, nodePorts: []int32{webPort}})
	s.installAgent(quickQuiet, nil)
	balancer := s.labelBalancer(3*time.Second, healthChecks())
	traffic := s.startLoad(load.Options{Addr: balancer.Addr().String()})
	// The stream keeps the holder in its drain, so that it dies with its turn and with no other client.
	holder, next := s.Node(1), s.Node(2)
	// From the next node's pod, it would hold that node too: a server cannot tell that its client has vanished.
	s.eventually(time.Minute, "a stream from the node that stays", func() error {
		stream := s.streamFrom(holder.IP + ":30080")
		if stream.Node == next.Name {
			stream.Close()
		}
		return unless(stream.Node != next.Name, "it is from %s", next.Name)
	})
	holder.Poweroff()
	s.awaitLog(holder, time.Minute, "open connections to end")
	next.Poweroff()
	s.eventually(time.Minute, "the Node to say what it waits for", func() error {
		described := s.Kubectl("describe", "node", next.Name)
		return unless(strings.Contains(described, "waiting for its turn, after n1"), "%s", described)
	})
	holder.CutPower()
	died := time.Now()

	next.WaitOff(wholeDrain)
	time.Sleep(aftermath)
	drain := s.lastDrain(next)
	turn := stepOf(drain, "turn")
	t.Logf("the turn came %s after its holder died", turn.Ended.Sub(died).Round(time.Second))
	if drain.Outcome != api.Drained || turn.Text != "" || turn.Ended.Before(died) {
		t.Errorf("want a clean drain in its own turn, got %+v", drain)
	}
	wantNoLoss(t, traffic.Stop())
}

// guardNodes adds a fail-closed webhook on Nodes that allows a change only while web answers through
// some node, as one that ran in the cluster would. It returns the number of changes that it has seen.
func (s *stage) guardNodes() *atomic.Int32 {
	s.t.Helper()
	asked, client := new(atomic.Int32), http.Client{Timeout: 500 * time.Millisecond, Transport: &http.Transport{DisableKeepAlives: true}}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if json.NewDecoder(r.Body).Decode(&review) != nil || review.Request == nil {
			return
		}
		asked.Add(1)
		for _, n := range s.Nodes() {
			if reply, err := client.Get("http://" + n.IP + ":30080/healthz"); err == nil {
				_ = reply.Body.Close()
				review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
				_ = json.NewEncoder(w).Encode(review)
				return
			}
		}
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	certificate, key, err := cert.GenerateSelfSignedCertKey("localhost", []net.IP{net.IPv4(127, 0, 0, 1)}, nil)
	if err != nil {
		s.t.Fatal(err)
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		s.t.Fatal(err)
	}
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	server.StartTLS()
	s.t.Cleanup(server.Close)
	s.Apply(fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: guard}, webhooks: [{
  name: guard.example.com, failurePolicy: Fail, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: %q, caBundle: %q},
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}]}]}`, server.URL, base64.StdEncoding.EncodeToString(certificate)))
	return asked
}

func TestFaultEveryNodePoweredOffTogether(t *testing.T) {
	s := &stage{t: t}
	s.start(lab.Options{Nodes: 3})
	s.deploy(app{on: []int{1, 2}, nodePorts: []int32{webPort}})
	balancer := s.labelBalancer(time.Second, healthChecks())
	s.installAgent("", nil)
	s.awaitServing(balancer.Addr().String())
	asked := s.guardNodes()
	s.eventually(time.Minute, "the webhook to be in force", func() error {
		s.Kubectl("annotate", "node", "n1", "--overwrite", fmt.Sprint("example.com/probe=", time.Now().UnixNano()))
		return unless(asked.Load() > 0, "it was not asked")
	})

	began := time.Now()
	powerOffTogether(s.Nodes()...)
	for _, n := range s.Nodes() {
		took := n.WaitOff(wholeDrain).Sub(began)
		t.Logf("%s was off after %s, cordoned: %t; %s", n.Name, took.Round(100*time.Millisecond), s.node(n).Spec.Unschedulable, s.lastDrain(n).Summary())
		s.wantOffWithin(took, noTimer)
	}
	if _, err := s.TryKubectl("label", "node", "n1", "example.com/probe=off"); err == nil {
		t.Error("the webhook did not fail closed")
	}

	for _, n := range s.Nodes() {
		n.Boot()
	}
	s.awaitServing(balancer.Addr().String())
	for _, n := range s.Nodes() {
		s.awaitNoMarks(n)
		s.eventually(time.Minute, n.Name+" to be in service", func() error {
			got := s.condition(n, api.ConditionDrained)
			return unless(got == "False InService" && !s.node(n).Spec.Unschedulable, "it is %s", got)
		})
	}
	s.awaitReady("web", 2)
}
