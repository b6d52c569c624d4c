package elb

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeagent/nodeagent/test/awsfake"
)

func (w *world) scanners() map[string]bool {
	callers := map[string]bool{}
	for _, call := range w.cloud.Calls() {
		callers[call.Instance] = true
	}
	w.cloud.ClearRecords()
	return callers
}

func TestOneAgentScansAndAnotherTakesOver(t *testing.T) {
	scenario(t, func(w *world) {
		g := w.addGroup(groupOptions{Name: "web"})
		stop := map[string]func(){}
		var agents []*Provider
		for range 20 {
			node := w.addNode("a")
			g.Seed(node.Target(80))
			agents = append(agents, w.agent(node))
		}
		for _, p := range agents {
			ctx, cancel := context.WithCancel(w.Context())
			stop[p.api.ID] = cancel
			go p.Learn(ctx, w.leases, "kube-system")
		}
		for range 2 {
			time.Sleep(time.Hour)
			scanners := w.scanners()
			if len(scanners) != 1 {
				w.Fatalf("scanners: %v", scanners)
			}
			for id := range scanners {
				stop[id]()
			}
		}
		defer w.locked("")()
		if perMinute := float64(w.requests["lease"]+w.requests["load"]+w.requests["store"]+w.requests["nodes"]+w.requests["bindings"]) / 20 / 120; perMinute > 0.25 {
			w.Errorf("each agent made %.2f requests a minute", perMinute)
		}
	})
}

func TestARestartedScannerDoesNotScanAgainAtOnce(t *testing.T) {
	scenario(t, func(w *world) {
		node := w.addNode("a")
		w.learned(node, time.Minute)
		go w.agent(node).Learn(w.Context(), w.leases, "kube-system")
		if time.Sleep(time.Minute); w.elbCalls() != 0 {
			w.Errorf("%d calls", w.elbCalls())
		}
	})
}

func TestAProblemIsSharedLoggedOnceAndClears(t *testing.T) {
	scenario(t, func(w *world) {
		w.addStrangers(50)
		undo := w.cloud.Deny("*:DescribeTargetHealth")
		agents := []*Provider{w.agent(w.addNode("a")), w.agent(w.addNode("a"))}
		for _, p := range agents {
			go p.Learn(w.Context(), w.leases, "kube-system")
		}
		time.Sleep(time.Hour)
		synctest.Wait()
		for _, p := range agents {
			if err := p.lastProblem(); err == nil || !strings.Contains(err.Error(), "elasticloadbalancing:DescribeTargetHealth on arn:") {
				w.Errorf("problem: %v", err)
			}
		}
		if n := strings.Count(w.logged(), "is denied"); n != 2 || w.elbCalls() > 360 {
			w.Errorf("%d calls, and the log:\n%s", w.elbCalls(), w.logged())
		}
		undo()
		time.Sleep(30 * time.Minute)
		if err := errors.Join(agents[0].lastProblem(), agents[1].lastProblem()); err != nil {
			w.Error(err)
		}
	})
}

func TestWarningsAboutWhatCannotBeReached(t *testing.T) {
	scenario(t, func(w *world) {
		w.settings.TargetGroups = []string{"typo"}
		w.bindings = []Binding{{ARN: w.addGroup(groupOptions{Account: "444455556666"}).ARN, RoleARN: "arn:aws:iam::444455556666:role/x"}}
		got := w.learned(w.addNode("a"), time.Minute).Warnings()
		if len(got) != 2 || !strings.Contains(got[0], "another account") || !strings.Contains(got[1], `"typo"`) {
			w.Errorf("warnings %q", got)
		}
	})
}

func TestWithoutTheSharedRecord(t *testing.T) {
	scenario(t, func(w *world) {
		w.recordErr = errors.New("configmaps is forbidden")
		node := w.addNode("a")
		w.addGroup(groupOptions{Name: "web"}, node.Target(80))
		w.cloud.AddClassic(awsfake.ClassicOptions{Name: "clb"}).Seed(node)
		p := w.learned(node, time.Minute)
		if err := p.lastProblem(); !errors.Is(err, w.recordErr) {
			w.Errorf("problem: %v", err)
		}
		if groups := w.expect(p.Find, "clb", "web"); len(groups["clb"].Warnings) != 1 {
			w.Errorf("warnings %q", groups["clb"].Warnings)
		}
	})
}

func TestARecordThatCannotBeUsedIsReplaced(t *testing.T) {
	newer := func() []byte { return (&record{Format: format + 1}).compress() }
	for name, c := range map[string]struct {
		data         func() []byte
		leased, soon bool
	}{
		"garbage": {func() []byte { return []byte("garbage") }, false, true},
		"a scan in the future": {func() []byte {
			return (&record{Scanner: "i-other", Complete: true, ScannedAt: time.Now().Add(1000 * time.Hour).Unix()}).encode()
		}, false, true},
		"a newer format, whose scanner has the Lease": {newer, true, false},
	} {
		scenario(t, func(w *world) {
			if c.leased {
				w.learned(w.addNode("a"), time.Minute)
			}
			w.data = c.data()
			node := w.addNode("a")
			for _, check := range []struct {
				after time.Duration
				want  bool
			}{{time.Minute, c.soon}, {time.Hour, true}} {
				w.learned(node, check.after)
				if rec, _ := decode(w.data); (rec.Complete && rec.Scanner == node.ID) != check.want {
					w.Errorf("%s: after %v the record is %+v", name, check.after, rec)
				}
			}
		})
	}
}

// Such a scanner holds no Lease, and writes fields that this agent does not know.
func TestTheRecordOfAnEarlierReleaseIsFollowedAndThenTakenOver(t *testing.T) {
	scenario(t, func(w *world) {
		node := w.addNode("a")
		g := w.addGroup(groupOptions{Name: "web"}, node.Target(80))
		w.data = zipped(fmt.Appendf(nil, `{"format":1,"scanner":"i-old","leaseUntil":%d,"scannedAt":%[2]d,"complete":true,"bindingsLast":%[2]d,`+
			`"nodes":[{"id":%[3]q}],"groups":[{"id":%[4]q,"kind":"nlb","ports":[443],"readAt":%[2]d,"nodes":"AQ==","ample":true,"attributes":{"readAt":%[2]d}}]}`,
			time.Now().Add(leaseFor).Unix(), time.Now().Unix(), node.ID, g.ARN))
		p := w.learned(node, leaseFor-time.Minute)
		if w.expect(p.Find, "web"); w.elbCalls() != 1 || w.requests["lease"]+w.requests["store"] > 0 {
			w.Errorf("%d calls, and the requests %v", w.elbCalls(), w.requests)
		}
		w.learned(node, leaseFor)
		if rec, _ := decode(w.data); rec.Scanner != node.ID {
			w.Errorf("the scanner is %s", rec.Scanner)
		}
	})
}

func TestAScannerThatCanReadNothingGivesUpTheLease(t *testing.T) {
	scenario(t, func(w *world) {
		w.addStrangers(1)
		undo := w.cloud.Deny("elasticloadbalancing:*")
		w.learned(w.addNode("a"), time.Minute)
		undo()
		if err := w.learned(w.addNode("a"), time.Minute).lastProblem(); err != nil {
			w.Error(err)
		}
	})
}

func TestALongOutageOfTheAPIServerStartsNoStampede(t *testing.T) {
	scenario(t, func(w *world) {
		w.addStrangers(120)
		var agents []*Provider
		for range 12 {
			agents = append(agents, w.agent(w.addNode("a")))
		}
		w.scanAtOnce(agents)
		w.recordErr = errors.New("connection refused")
		for _, p := range agents {
			go p.Learn(w.Context(), w.leases, "kube-system")
		}
		time.Sleep(time.Hour)
		synctest.Wait()
		calls := w.elbCalls()
		defer w.locked("")()
		if calls > 0 || w.requests["nodes"] > 0 {
			w.Errorf("%d calls and %d lists of nodes", calls, w.requests["nodes"])
		}
	})
}

func (p *Provider) lastProblem() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.problem
}
