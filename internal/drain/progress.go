package drain

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/traffic"
)

// These bound a status, whatever the size of the node.
const (
	shownOfEach = 30
	longestWait = 200
	trendLength = 20
)

type trend struct {
	inUse    []int
	lastUsed time.Time
}

// sampleEvery is how often a running drain's progress is read into the snapshot.
const sampleEvery = 100 * time.Millisecond

// Details are what the parts show of their work. None of them blocks.
type Details struct {
	Balancers func() []api.BalancerProgress
	Entrances func() map[string]traffic.Verdict
	// Pods returns false while it cannot tell.
	Pods      func() ([]api.PodProgress, bool)
	IsLeaving func(netip.Addr) bool
}

// sampleProgress runs whether or not anybody watches, so that somebody who comes late still sees a trend.
func (d *Drainer) sampleProgress(of *session, stopped <-chan struct{}) {
	for log := new(progressLog); of.Details != nil; {
		log.sample(of.Details)
		d.publish(func(s *Snapshot) {
			if d.published.notes == of.notes {
				s.Progress = log.last
			}
		})
		select {
		case <-stopped:
			return
		case <-time.After(sampleEvery):
		}
	}
}

type progressLog struct {
	due    step.Pace
	trends map[string]trend
	last   api.Progress
}

func (p *progressLog) sample(details *Details) {
	next := &p.last
	next.Balancers, next.MoreBalancers = foremost(details.Balancers(), func(a, b api.BalancerProgress) int {
		return cmp.Or(trueFirst(a.Left < a.Targets, b.Left < b.Targets), cmp.Compare(a.Name, b.Name))
	})
	for i := range next.Balancers {
		next.Balancers[i].Error = api.Clip(next.Balancers[i].Error, longestWait)
	}
	if p.due.Due(time.Second) || len(next.Entrances) == 0 {
		next.Entrances, next.MoreEntrances = foremost(p.entrances(details.Entrances()), func(a, b api.EntranceProgress) int {
			return cmp.Or(trueFirst(a.Waiting != "", b.Waiting != ""), trueFirst(a.Trend != nil, b.Trend != nil), cmp.Compare(a.Name, b.Name))
		})
	}
	if pods, ok := details.Pods(); ok {
		next.Pods, next.MorePods = foremost(pods, func(a, b api.PodProgress) int {
			return cmp.Or(trueFirst(a.Waiting != "", b.Waiting != ""), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
		})
		for i := range next.Pods {
			next.Pods[i].Waiting = api.Clip(next.Pods[i].Waiting, longestWait)
		}
	}
}

// entrances keeps a trend only for those that have had traffic, as most of a large cluster's have none.
func (p *progressLog) entrances(verdicts map[string]traffic.Verdict) []api.EntranceProgress {
	var all []api.EntranceProgress
	trends := map[string]trend{}
	for name, verdict := range verdicts {
		t, flows := p.trends[name], verdict.InUse
		// Short requests come and go between two readings.
		if verdict.LastUsed.After(t.lastUsed) && time.Since(verdict.LastUsed) < 2*time.Second {
			flows = max(flows, 1)
		}
		if flows > 0 || t.inUse != nil {
			t = trend{inUse: slices.Concat(t.inUse[max(len(t.inUse)-trendLength+1, 0):], []int{flows}), lastUsed: verdict.LastUsed}
			trends[name] = t
		}
		entrance := api.EntranceProgress{Name: name, InUse: verdict.InUse, Trend: t.inUse}
		if !verdict.Drained {
			entrance.Waiting = cmp.Or(verdict.Waiting, "a second reading")
		}
		all = append(all, entrance)
	}
	p.trends = trends
	return all
}

func foremost[T any](all []T, order func(a, b T) int) (shown []T, more int) {
	slices.SortFunc(all, order)
	shown = slices.Clone(all[:min(len(all), shownOfEach)])
	return shown, len(all) - len(shown)
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
