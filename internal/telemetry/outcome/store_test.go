package outcome

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/client-go/rest"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

type fleet struct {
	fakeAPI
	t      *testing.T
	agents []*member
}

type member struct {
	*Store
	scraped atomic.Bool
	off     context.CancelFunc
}

func inFleet(t *testing.T, nodes int, scraped bool, play func(*fleet)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{t: t, fakeAPI: fakeAPI{leases: map[string]*coordinationv1.Lease{}, watches: map[chan []byte]bool{}}}
		for i := range nodes {
			f.start(fmt.Sprint("n", i), scraped)
		}
		f.wait(time.Minute)
		play(f)
	})
}

func (f *fleet) start(node string, scraped bool) *member {
	client, err := kube.New(&rest.Config{Host: "http://127.0.0.1:1", Transport: &f.fakeAPI})
	if err != nil {
		f.t.Fatal(err)
	}
	ctx, off := context.WithCancel(f.t.Context())
	m := &member{Store: NewStore(client, "kube-system", node, slog.New(slog.DiscardHandler))}
	m.off = func() {
		off()
		f.agents = slices.DeleteFunc(f.agents, func(other *member) bool { return other == m })
	}
	m.scraped.Store(scraped)
	f.agents = append(f.agents, m)
	go m.Run(ctx)
	go func() {
		for step.Pause(ctx, nil, 29*time.Second) {
			if m.scraped.Load() {
				m.Scraped()
			}
		}
	}()
	return m
}

// wait takes the API's lock first, which tells the race detector that what the test did without it
// came before whatever the clock now wakes.
func (f *fleet) wait(d time.Duration) {
	f.requestsSoFar()
	time.Sleep(d)
	synctest.Wait()
}

func ended(node string) Record {
	return Of(node, api.Drain{Trigger: trigger.Shutdown, Outcome: api.Drained, Started: time.Now().Add(-time.Second), Ended: time.Now()})
}

// powerOff makes the calls that the agent makes in a drain.
func (f *fleet) powerOff(m *member) {
	m.scraped.Store(false)
	m.StepDown()
	m.Prune(f.t.Context())
	f.wait(10 * time.Second)
	if err := m.Save(f.t.Context(), ended(m.holder.Identity), func() {}); err != nil {
		f.t.Error(err)
	}
	m.off()
	synctest.Wait()
}

func (f *fleet) reporters() []*member {
	return slices.DeleteFunc(slices.Clone(f.agents), func(m *member) bool { return m.records.Load() == nil })
}

func (f *fleet) reportsOf(node string) (reports int) {
	for _, m := range f.agents {
		if slices.ContainsFunc(m.Recent(), func(r Record) bool { return r.Node == node }) {
			reports++
		}
	}
	return reports
}

func TestThreePeersReportAnOutcomeForAnHour(t *testing.T) {
	inFleet(t, 10, true, func(f *fleet) {
		leaver := f.reporters()[0]
		f.powerOff(leaver)
		if got := f.reportsOf(leaver.holder.Identity); got != reporters-1 {
			t.Errorf("%d agents report it at once", got)
		}
		f.wait(59 * time.Minute)
		if got := f.reportsOf(leaver.holder.Identity); got != reporters {
			t.Errorf("%d agents report it after 59 minutes", got)
		}
		f.wait(5 * time.Minute)
		if got := f.reportsOf(leaver.holder.Identity); got != 0 || len(f.records()) != 0 {
			t.Errorf("after the hour, %d agents report it and %d records are left", got, len(f.records()))
		}
	})
}

func TestLeasesPassOnWhenReportersDieOrAreNotScraped(t *testing.T) {
	for name, lose := range map[string]func(*member){
		"power cut":   func(m *member) { m.off() },
		"not scraped": func(m *member) { m.scraped.Store(false) },
	} {
		t.Run(name, func(t *testing.T) {
			inFleet(t, 5, true, func(f *fleet) {
				for _, m := range f.reporters() {
					lose(m)
				}
				f.powerOff(f.start("leaver", false))
				f.wait(leaseDuration + lookEvery*3/2 + time.Minute)
				if got := f.reportsOf("leaver"); got != 2 {
					t.Errorf("%d agents report it, want the two that are left", got)
				}
			})
		})
	}
}

func TestARestartedReporterTakesItsOwnLeaseAgain(t *testing.T) {
	inFleet(t, reporters, true, func(f *fleet) {
		old := f.agents[1]
		old.off()
		f.start(old.holder.Identity, true)
		if f.wait(time.Minute); len(f.reporters()) != reporters {
			t.Errorf("%d agents report", len(f.reporters()))
		}
	})
}

func TestAnIdleFleetAsksLittle(t *testing.T) {
	for _, nodes := range []int{reporters, 50} {
		inFleet(t, nodes, true, func(f *fleet) {
			before := f.requestsSoFar()
			f.wait(2 * time.Hour)
			each := float64(f.requestsSoFar()-before) / float64(nodes) / 120
			if t.Logf("%d nodes: %.2f requests a minute each", nodes, each); each > 0.5 {
				t.Error("that is too many")
			}
		})
	}
	inFleet(t, 5, false, func(f *fleet) {
		if f.wait(2 * time.Hour); f.requests > 0 {
			t.Errorf("agents that nobody scrapes made %d requests", f.requests)
		}
	})
}

func TestReplacingEveryNodeCostsTheSameForEach(t *testing.T) {
	const nodes = 100
	inFleet(t, nodes, true, func(f *fleet) {
		for i, m := range slices.Clone(f.agents) {
			f.powerOff(m)
			f.start(fmt.Sprint("new", i), true)
		}
		f.wait(time.Minute)
		if len(f.reporters()) != reporters || len(f.reporters()[0].Recent()) != nodes {
			t.Errorf("%d reporters, want %d with all the outcomes", len(f.reporters()), reporters)
		}
		if limit := nodes * (pruneAtOnce + 3*reporters); f.sent > limit {
			t.Errorf("the API server sent %d records, want at most %d", f.sent, limit)
		}
	})
}

func TestRecordsDoNotPileUpWithoutPrometheus(t *testing.T) {
	inFleet(t, 0, false, func(f *fleet) {
		for i := range 50 {
			f.powerOff(f.start(fmt.Sprint("n", i), false))
			f.wait(10 * time.Minute)
		}
		if got := len(f.records()); got != 6 {
			t.Errorf("%d records are left, want those of an hour", got)
		}
		for name, lease := range f.leases {
			if !strings.HasPrefix(name, "nodeagent-") || lease.Labels["app.kubernetes.io/name"] != "nodeagent" {
				t.Errorf("an uninstall would miss %s with %v", name, lease.Labels)
			}
		}
	})
}

func TestARecordOutlastsAnOutageAndIsStoredOnce(t *testing.T) {
	inFleet(t, 1, false, func(f *fleet) {
		m, record, began := f.agents[0], ended("n0"), time.Now()
		f.down = true
		err := m.Save(f.t.Context(), record, func() {
			if f.down = false; time.Since(began) > 0 || len(m.Recent()) != 1 {
				t.Error("the first attempt held the machine, or the node does not report its own drain")
			}
		})
		if again := m.Save(f.t.Context(), record, func() {}); err != nil || again != nil || len(f.records()) != 1 {
			t.Errorf("%v, %v, and %d records", err, again, len(f.records()))
		}
		f.wait(keptFor)
		m.Prune(f.t.Context())
		if err := m.Save(f.t.Context(), record, func() {}); err != nil || len(f.records()) != 0 {
			t.Errorf("a restart brought an old record back (%v)", err)
		}
	})
}
