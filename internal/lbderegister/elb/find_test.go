package elb

import (
	"math/rand/v2"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/test/awsfake"
)

func TestWithNothingLearnedFindScansEveryPage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, awsfake.New(t, awsfake.Options{MaxPage: 2, Throttle: awsfake.Throttle{Burst: 40, PerSecond: 10, Shared: true}}))
		node := w.addNode("a")
		w.addStrangers(250)
		for range 5 {
			w.cloud.AddClassic(awsfake.ClassicOptions{})
		}
		w.addGroup(groupOptions{Name: "last"}, node.Target(80))
		w.cloud.AddClassic(awsfake.ClassicOptions{Name: "clb"}).Seed(node)
		p := w.agent(node)
		w.expect(p.Find, "clb", "last")
		w.expect(p.FindNew)
		time.Sleep(5 * time.Second) // for the account's rate to recover, as retries count too
		w.cloud.ClearRecords()
		if w.expect(p.Find, "clb", "last"); w.elbCalls() > 5 {
			w.Errorf("a second search took %d calls", w.elbCalls())
		}
	})
}

func TestFindFinishesAScanThatIsUnderWay(t *testing.T) {
	scenario(t, func(w *world) {
		node := w.addNode("a")
		w.addStrangers(500)
		w.addGroup(groupOptions{Name: "last"}, node.Target(80))
		p := w.learned(node, 5*time.Minute)
		if w.expect(p.Find, "last"); w.elbCalls() > 400 {
			w.Errorf("%d calls: what was scanned was read again", w.elbCalls())
		}
	})
}

func TestASmallAccountIsReadAgain(t *testing.T) {
	scenario(t, func(w *world) {
		node := w.addNode("a")
		w.addStrangers(20)
		late := w.addGroup(groupOptions{Name: "late"}, w.cloud.AddInstance(awsfake.InstanceOptions{}).Target(80))
		w.addGroup(groupOptions{Name: "known"}, node.Target(80))
		p := w.learned(node, time.Minute)
		late.Seed(node.Target(80))
		w.addGroup(groupOptions{Name: "new"}, node.Target(80))
		w.cloud.AddClassic(awsfake.ClassicOptions{Name: "new-clb"}).Seed(node)
		w.expect(p.Find, "known")
		if g := w.expect(p.FindNew, "late", "new", "new-clb")["new-clb"]; len(g.Warnings) != 1 {
			w.Errorf("group %+v", g)
		}
		if n := len(w.cloud.Calls("*:DescribeTargetHealth")); n != 23 {
			w.Errorf("23 target groups took %d readings", n)
		}
	})
}

func TestALargeAccountIsReadWhereSomethingPoints(t *testing.T) {
	scenario(t, func(w *world) {
		node, peer, stranger := w.addNode("a"), w.addNode("b"), w.cloud.AddInstance(awsfake.InstanceOptions{})
		w.addStrangers(100)
		shared := w.addGroup(groupOptions{Name: "shared"}, peer.Target(80))
		configured := w.addGroup(groupOptions{Name: "configured"}, stranger.Target(80))
		attached := w.addGroup(groupOptions{Name: "attached"}, stranger.Target(80))
		bound := w.addGroup(groupOptions{Name: "bound", TargetType: "ip", VPC: "vpc-peered"}, awsfake.Target{ID: "10.1.0.2"})
		w.settings.TargetGroups = []string{"configured"}
		w.bindings = []Binding{{Name: "bound", Namespace: "shop", Service: "web"}}
		w.subject = lbderegister.Subject{PodAddrs: []netip.Addr{netip.MustParseAddr("10.1.0.1")}, Services: []lbderegister.Service{{Namespace: "shop", Name: "web"}}}
		p := w.learned(node, 5*time.Minute)

		shared.Seed(node.Target(80))
		configured.Seed(node.Target(80))
		bound.Seed(awsfake.Target{ID: "10.1.0.1"})
		w.cloud.AddASG(awsfake.ASGOptions{TargetGroups: []*awsfake.TargetGroup{attached}}).Add(node)
		w.addGroup(groupOptions{Name: "new"}, node.Target(80))
		w.expect(p.Find, "bound", "configured")
		if w.expect(p.FindNew, "attached", "new", "shared"); w.elbCalls() > 25 {
			w.Errorf("%d calls", w.elbCalls())
		}
	})
}

func TestANodeThatJoinedAfterTheScanReadsTheClustersGroups(t *testing.T) {
	scenario(t, func(w *world) {
		old := w.addNode("a")
		w.addStrangers(100)
		g := w.addGroup(groupOptions{Name: "web"}, old.Target(80))
		w.learned(old, 5*time.Minute)
		node := w.addNode("b")
		g.Seed(node.Target(80))
		if w.expect(w.agent(node).Find, "web"); w.elbCalls() != 1 {
			w.Errorf("%d calls", w.elbCalls())
		}
	})
}

func TestARestoredGroupIsReadThoughTheScanMissedTheNode(t *testing.T) {
	scenario(t, func(w *world) {
		node := w.addNode("a")
		g := w.addGroup(groupOptions{Name: "web"})
		p := w.learned(node, time.Minute)
		w.must(p.Restore(w.Context(), lbderegister.GroupRef{ID: g.ARN}, []lbderegister.Target{{ID: node.ID, Port: 80}}))
		w.expect(p.Find, "web")
	})
}

func TestFindNewSaysWhatItLeftUnread(t *testing.T) {
	scenario(t, func(w *world) {
		p := w.learned(w.addNode("a"), time.Minute)
		w.addStrangers(maxGuesses + 7)
		if _, err := w.search(p.FindNew); err == nil || !strings.HasPrefix(err.Error(), "7 target groups") || w.elbCalls() > maxGuesses+5 {
			w.Errorf("after %d calls: %v", w.elbCalls(), err)
		}
	})
}

func TestOtherClustersAreSkippedOnlyByName(t *testing.T) {
	for name, want := range map[string][]string{"": {"clb", "ours", "theirs", "untagged"}, "shop": {"ours", "untagged"}} {
		for _, learn := range []time.Duration{0, time.Minute} {
			scenario(t, func(w *world) {
				node := w.addNode("a")
				w.addGroup(groupOptions{Name: "ours", Tags: tags{"kubernetes.io/cluster/shop": "shared", "kubernetes.io/cluster/blog": "shared"}}, node.Target(80))
				w.addGroup(groupOptions{Name: "theirs", Tags: tags{"elbv2.k8s.aws/cluster": "blog"}}, node.Target(80))
				w.addGroup(groupOptions{Name: "untagged"}, node.Target(80))
				w.cloud.AddClassic(awsfake.ClassicOptions{Name: "clb", Tags: tags{"KubernetesCluster": "blog"}}).Seed(node)
				w.settings.ClusterName = name
				p := w.learned(node, learn)
				w.expect(p.Find, want...)
				w.expect(p.FindNew)
			})
		}
	}
}

func TestWithoutTheVPCAnotherNetworksAddressIsLeftAlone(t *testing.T) {
	scenario(t, func(w *world) {
		node := w.addNode("a")
		node.FailMetadata("*/vpc-id", http.StatusInternalServerError)
		w.subject.PodAddrs = []netip.Addr{netip.MustParseAddr("10.1.0.1")}
		w.addGroup(groupOptions{Name: "pod", TargetType: "ip"}, awsfake.Target{ID: "10.1.0.1"})
		w.addGroup(groupOptions{Name: "twin", TargetType: "ip", VPC: "vpc-other"}, awsfake.Target{ID: "10.1.0.1"})
		w.addGroup(groupOptions{Name: "web"}, node.Target(80))
		w.expect(w.agent(node).Find, "pod", "web")
		w.expect(w.learned(node, time.Minute).Find, "pod", "web")
	})
}

func TestOneFailureDoesNotStopTheRest(t *testing.T) {
	scenario(t, func(w *world) {
		node := w.addNode("a")
		w.addGroup(groupOptions{Name: "good"}, node.Target(80))
		bad := w.addGroup(groupOptions{Name: "bad"}, node.Target(80))
		p := w.learned(node, time.Minute)
		undo := w.cloud.Inject(awsfake.Fault{Action: "*", Resource: bad.ARN})
		if groups, err := w.search(p.Find); len(groups) != 1 || err == nil || !strings.Contains(err.Error(), "elasticloadbalancing:DescribeTargetHealth on "+bad.ARN) {
			w.Errorf("found %v, %v", groups, err)
		}
		undo()
		w.expect(p.FindNew, "bad")
	})
}

func TestAConfiguredARNNeedsNothingButItsHealth(t *testing.T) {
	scenario(t, func(w *world) {
		node := w.addNode("a")
		w.settings.TargetGroups = []string{w.addGroup(groupOptions{Name: "web"}, node.Target(80)).ARN}
		for _, action := range []string{"*:DescribeTargetGroup*", "*:DescribeLoadBalancer*", "*:DescribeTags", "autoscaling:*"} {
			w.cloud.Deny(action)
		}
		if groups, err := w.search(w.agent(node).Find); len(groups) != 1 || err == nil {
			w.Errorf("found %v, %v", groups, err)
		}
	})
}

// enlarge adds nodes that are in no group.
func (w *world) enlarge(nodes int) {
	w.nodes = append(w.nodes, randomNodes(rand.New(rand.NewPCG(5, 6)), nodes)...)
}

func TestAGroupOfANodeThatHasJoinedIsFoundByALaterScan(t *testing.T) {
	scenario(t, func(w *world) {
		scanner := w.agent(w.addNode("a"))
		w.enlarge(1000)
		go scanner.Learn(w.Context(), w.leases, "kube-system")
		time.Sleep(time.Minute)
		node := w.addNode("a")
		w.addGroup(groupOptions{Name: "new"}, node.Target(80))
		time.Sleep(2 * scanEvery)
		w.expect(w.agent(node).Find, "new")
	})
}

func TestANewPoolsOwnGroupIsKnownAsTheClusters(t *testing.T) {
	scenario(t, func(w *world) {
		scanner := w.agent(w.addNode("a"))
		w.enlarge(3000)
		w.addStrangers(40)
		go scanner.Learn(w.Context(), w.leases, "kube-system")
		time.Sleep(5 * time.Minute)
		g := w.addGroup(groupOptions{Name: "pool"}, w.addNode("a").Target(80))
		time.Sleep(3 * scanEvery)
		node := w.addNode("a")
		g.Seed(node.Target(80))
		w.expect(w.agent(node).Find, "pool")
	})
}
