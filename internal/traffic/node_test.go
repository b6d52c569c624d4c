package traffic

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/disconnect"
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
)

func (r *rig) wantEntrances(entrances []Entrance, want ...string) {
	r.t.Helper()
	var got []string
	for _, entrance := range entrances {
		got = append(got, entrance.Name)
	}
	if !slices.Equal(got, want) {
		r.t.Errorf("entrances %q, want %q", got, want)
	}
}

func TestWhichPortsAreEntrances(t *testing.T) {
	scenario(t, func(r *rig) {
		r.node.HostPorts, r.targeted, r.staying = []uint16{443, 80}, []uint16{webPort, 80, 6443}, []uint16{6443}
		r.wantEntrances(r.node.Entrances(r.removals()), "web", "host port 80", "host port 443")

		pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Ports: []corev1.ContainerPort{{HostPort: 443}}}}}}
		r.wantEntrances(r.node.LeadingTo(pod, r.services, r.removals()), "host port 443")
		r.services[0].Local = true
		r.wantEntrances(r.node.LeadingTo(&corev1.Pod{}, r.services, r.removals()), "web")
	})
}

func TestServicesThatCannotBeListed(t *testing.T) {
	scenario(t, func(r *rig) {
		r.arrivals(busy, 0, 10, 0)
		r.services, r.servicesErr = nil, kube.ErrNotListed
		if answers := r.drain(r.deadlines(5, false)); len(answers) != 1 || answers[0].Text != "the list of Services" {
			r.t.Errorf("%+v", answers)
		}
		r.servicesErr = errors.New("away")
		r.drain(r.deadlines(600, false))
		if len(r.watches) != 1 || r.watches[0].Side != conntrack.Translated || time.Now().Before(r.at(15)) {
			r.t.Errorf("watched %+v for %s", r.watches, time.Since(r.began))
		}
		r.wantNote("the Services could not be listed")
		r.wantLedger(ledger.Unseen)
	})
}

func TestWhatCloseMayCut(t *testing.T) {
	for name, c := range map[string]struct {
		forced    bool
		busyUntil float64
		want      []disconnect.Selection
	}{
		"a forced drain in time":        {true, 20, []disconnect.Selection{disconnect.IdleFlows}},
		"a requested drain out of time": {false, 600, nil},
		"a requested drain in time":     {false, 20, nil},
		"a forced drain out of time":    {true, 600, []disconnect.Selection{disconnect.FlowsInLull, disconnect.AllFlows}},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(r *rig) {
				r.arrivals(busy, 0, 0, c.busyUntil)
				deadlines := r.deadlines(60, c.forced)
				r.drain(deadlines)
				lulls := len(r.closes)
				answer := r.node.Close(r.t.Context(), deadlines, r.removals())
				want := step.Done("closed 2 idle, 0 between requests, 0 in use")
				if !c.forced {
					want.Text = "nothing is reset in a requested drain"
				}
				if c.busyUntil < 60 {
					r.wantLedger()
				}
				if len(c.want) > 1 {
					want.Text = fmt.Sprintf("closed 2 idle, %d between requests, 3 in use", lulls)
					r.wantNote("cut 3 connections still in use at the deadline, on web")
					if text := r.wantLedger(ledger.ConnectionsCut); !strings.Contains(text, fmt.Sprintf("had %d connections", lulls+3)) {
						r.t.Errorf("%s, after %d in lulls", text, lulls)
					}
				}
				if got := slices.Compact(r.closes); !slices.Equal(got, c.want) || answer != want {
					r.t.Errorf("closed %v and answered %+v, want %v and %+v", got, answer, c.want, want)
				}
			})
		})
	}
}

// A spot notice gives less than an NLB's settle time, and kept-alive connections never prove quiet.
func TestLullsAreUsedWhereQuietIsNeverProved(t *testing.T) {
	for _, forced := range []bool{true, false} {
		scenario(t, func(r *rig) {
			r.arrivals(0, 0, -300, 600)
			r.drain(r.deadlines(115, forced))
			r.mu.Lock()
			defer r.mu.Unlock()
			if searched, followed := slices.Contains(r.closes, disconnect.FlowsInLull), r.watches[0].OnInUse != nil; searched != forced || followed != forced {
				r.t.Errorf("forced: %t; long lulls searched: %t; connections followed: %t", forced, searched, followed)
			}
		})
	}
}

func TestCloseFailsOnlyWhereThereIsAnEntrance(t *testing.T) {
	scenario(t, func(r *rig) {
		r.closeErr = errors.New("denied")
		if answer := r.node.Close(r.t.Context(), r.deadlines(60, true), r.removals()); answer.State != step.StateFailed {
			r.t.Errorf("%+v", answer)
		}
		r.staying = []uint16{webPort}
		if answer := r.node.Close(r.t.Context(), r.deadlines(60, true), r.removals()); answer.State != step.StateDone {
			r.t.Errorf("%+v", answer)
		}
	})
}

func (r *rig) addServices(n int) {
	for i := range n {
		r.services = append(r.services, service(fmt.Sprint("s", i), uint16(i+1)))
	}
}

func TestThousandsOfServicesMakeAShortLineAndCheapWakes(t *testing.T) {
	scenario(t, func(r *rig) {
		r.addServices(5000)
		deadlines := r.deadlines(1, false)
		answers := r.drain(deadlines)
		if last := answers[len(answers)-1]; !strings.HasSuffix(last.Text, "; and 4997 more") || len(last.Text+last.Detail) > 600 {
			r.t.Errorf("%+v", last)
		}
		if allocations := testing.AllocsPerRun(10, func() { r.node.Drain(r.t.Context(), deadlines, r.removals()) }); allocations > 10 {
			r.t.Errorf("a wake between two readings makes %g allocations", allocations)
		}
	})
}

func BenchmarkDrainWith5000Services(b *testing.B) {
	r := newRig(b.Context())
	r.addServices(5000)
	b.Run("after a reading", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			r.node.judgeAll(b.Context(), r.deadlines(600, false), r.removals())
		}
	})
	b.Run("any other wake", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			r.node.Drain(b.Context(), r.deadlines(600, false), r.removals())
		}
	})
}

func TestTrafficThatGoesOnHasTheRemovalCheckedAgain(t *testing.T) {
	for lag, want := range map[float64]uint16{10: 0, 60: webPort} {
		scenario(t, func(r *rig) {
			r.arrivals(busy, 0, lag, 0)
			if r.drain(r.deadlines(600, false)); r.rechecked != want {
				r.t.Errorf("with a lag of %gs, port %d was checked again, want %d", lag, r.rechecked, want)
			}
		})
	}
}

// On a full table, the rest before a search for lulls can be longer than the last step has.
func TestTheSearchForLullsLeavesTheLastStepItsTime(t *testing.T) {
	scenario(t, func(r *rig) {
		r.scanCosts = 3 * time.Second
		r.arrivals(busy, 0, 0, 600)
		deadlines := r.deadlines(60, true)
		r.drain(deadlines)
		if late := time.Since(deadlines.CloseBy()); late > 100*time.Millisecond {
			r.t.Errorf("the step ended %s late", late)
		}
	})
}

func TestTheLedgerIsCleanOnlyOnEvidence(t *testing.T) {
	scenario(t, func(r *rig) {
		r.arrivals(busy, 0, 0, 0)
		r.wantLedger(ledger.NotQuiet)
		r.wantDrainedAt(5)
		time.Sleep(5 * time.Minute) // the pods take their time
		r.wantLedger()
		r.removedAt = time.Time{}
		r.wantLedger(ledger.NotRemoved)
		r.staying = []uint16{webPort}
		if text := r.wantLedger(ledger.NotRemoved); !strings.Contains(text, "stayed") {
			r.t.Error(text)
		}
	})
}
