package hook

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/pods"
	"github.com/nodeagent/nodeagent/internal/traffic"
)

func TestWhenAPodMayStop(t *testing.T) {
	noService := func(w *world) { w.with(func() { w.services = nil }) }
	nodePort := func(w *world) { w.with(func() { w.services[0].Entrances = []kubeproxy.Entrance{{Port: 30080}} }) }
	local := func(w *world) { nodePort(w); w.with(func() { w.services[0].Local = true }) }
	download := func(w *world) { w.with(func() { w.ongoing = true }) }
	skew := func(by time.Duration) func(*world) { return func(w *world) { w.with(func() { w.skew = by }) } }
	streamGrace := func(text string) func(*world) {
		return func(w *world) {
			w.edit("a", func(pod *corev1.Pod) { pod.Annotations = map[string]string{pods.StreamGraceAnnotation: text} })
		}
	}
	for _, c := range []struct {
		name                string
		gap, lasting, grace time.Duration
		streams             int
		prepare             func(*world)
		after               time.Duration
		reason              string
		events              []string
	}{
		{name: "a lagging balancer", gap: busyGap, lasting: 20 * second, after: 25 * second, reason: "its traffic has gone"},
		{name: "sparse traffic", gap: 15 * second, lasting: 20 * second, after: 120 * second, reason: "settle time of 2m0s"},
		{name: "endless traffic", gap: busyGap, lasting: forEver, grace: 30 * second, after: 25 * second, reason: "grace period"},
		{name: "a short grace period", gap: busyGap, lasting: forEver, grace: 6 * second, after: 3 * second, reason: "grace period"},
		{name: "a server's clock ahead", gap: busyGap, lasting: forEver, grace: 30 * second, prepare: skew(time.Hour), after: 25 * second},
		{name: "a server's clock behind", gap: busyGap, lasting: forEver, grace: 30 * second, prepare: skew(-time.Hour), after: 25 * second},
		{name: "no traffic and no Service", prepare: noService, after: 0, reason: "no traffic"},
		{name: "no traffic behind a cluster IP", after: second, reason: "no traffic"},
		{name: "no traffic behind a node port", prepare: nodePort, after: second, reason: "no traffic"},
		{name: "no traffic behind a Local Service", prepare: local, after: 120 * second, reason: "no traffic"},
		{name: "only scrapes and no Service", gap: 30 * second, lasting: forEver, prepare: noService, after: 10 * second},
		{name: "a balancer and no Service", gap: busyGap, lasting: 40 * second, prepare: noService, after: 45 * second},
		{name: "no table", prepare: func(w *world) { w.with(func() { w.blind = true }) }, after: 120 * second, reason: "settle time"},
		{name: "no API server", gap: busyGap, prepare: func(w *world) { w.with(func() { w.noAPI = true }) }, after: 240 * second},
		{name: "a stream", gap: busyGap, streams: 1, after: 35 * second, reason: "1 connection after 30s"},
		{name: "a stream's annotation", gap: busyGap, streams: 1, prepare: streamGrace("3m"), after: 185 * second, reason: "after 3m0s"},
		{name: "traffic past the settle time", gap: busyGap, lasting: 200 * second, after: 205 * second},
		{name: "a download", gap: busyGap, streams: 1, grace: 300 * second, prepare: download, after: 295 * second, reason: "grace period"},
		{name: "a download's annotation", gap: busyGap, streams: 1, prepare: func(w *world) { download(w); streamGrace("1m")(w) }, after: 65 * second},
		{name: "a bad annotation", gap: busyGap, streams: 1, prepare: streamGrace("-1s"), after: 35 * second, events: []string{"a BadAnnotation"}},
	} {
		inWorld(t, c.name, func(w *world) {
			w.run("a", c.gap, c.lasting, c.streams)
			if c.prepare != nil {
				c.prepare(w)
			}
			if c.grace == 0 {
				c.grace = time.Hour
			}
			w.want(w.stop("a", c.grace), c.after, c.reason)
			w.with(func() {
				log := w.log.String()
				if strings.Count(log, `"holding a preStop hook" path=/web pod=shop/a`) != 1 || strings.Count(log, `returns" path=/web pod=shop/a reason=`) != 1 {
					w.t.Errorf("want one line at the start and one at the end, got\n%s", log)
				}
				if !slices.Equal(w.events, c.events) {
					w.t.Errorf("got the Events %v, want %v", w.events, c.events)
				}
			})
		})
	}
}

func TestTheLastPodOfAServiceWaitsForItsReplacement(t *testing.T) {
	// The replacement takes longer than the settle time.
	replaced := func(w *world, gap time.Duration, after time.Duration) {
		w.edit("peer", nil)
		w.run("a", gap, 200*second, 0)
		a := w.stop("a", time.Hour)
		time.Sleep(second / 2)
		w.elsewhere("new", false)
		time.Sleep(199*second + second/2)
		w.elsewhere("new", true)
		w.want(a, after, "")
	}
	inWorld(t, "busy", func(w *world) { replaced(w, busyGap, 205*second) })
	inWorld(t, "sparse", func(w *world) { replaced(w, time.Minute, 320*second) })
	inWorld(t, "silent", func(w *world) { replaced(w, 0, 201*second) })
	inWorld(t, "that is never Ready", func(w *world) {
		w.elsewhere("peer", false)
		w.run("a", 0, 0, 0)
		w.want(w.stop("a", time.Minute), 55*second, "grace period")
	})
	inWorld(t, "when its peer goes too", func(w *world) {
		w.run("a", 0, 0, 0)
		a := w.stop("a", time.Hour)
		time.Sleep(second / 2)
		w.remove("peer", time.Hour)
		w.elsewhere("new", false)
		time.Sleep(59*second + second/2)
		w.elsewhere("new", true)
		w.want(a, 61*second, "")
	})
	inWorld(t, "unless none is coming", func(w *world) {
		w.edit("peer", nil)
		w.run("a", busyGap, forEver, 0)
		w.want(w.stop("a", time.Hour), 10*second, "no pod is coming")
	})
	inWorld(t, "unless it was not serving", func(w *world) {
		w.elsewhere("peer", false)
		w.run("a", 0, 0, 0)
		w.edit("a", func(pod *corev1.Pod) { setReady(pod, false) })
		w.want(w.stop("a", time.Hour), second, "no traffic")
	})
}

func TestASecondDeletionCutsTheWait(t *testing.T) {
	inWorld(t, "with a shorter grace period", func(w *world) {
		w.run("a", busyGap, forEver, 0)
		a := w.stop("a", time.Hour)
		time.Sleep(second)
		w.remove("a", 20*second)
		w.want(a, 15*second, "grace period")
	})
	inWorld(t, "by force", func(w *world) {
		w.run("a", busyGap, forEver, 0)
		a := w.stop("a", time.Hour)
		time.Sleep(8 * second)
		w.edit("a", nil)
		w.want(a, 8*second, "the pod has gone")
	})
}

func TestKeptAliveClientsAreAskedToLeaveIfThePodAllowsIt(t *testing.T) {
	for value, want := range map[string]int{"true": 1, "false": 0} {
		inWorld(t, value, func(w *world) {
			w.run("a", busyGap, 0, 1)
			w.edit("a", func(pod *corev1.Pod) { pod.Annotations = map[string]string{traffic.EditAnnotation: value} })
			w.want(w.stop("a", time.Hour), 35*second, "")
			w.with(func() {
				if w.askings != want {
					w.t.Errorf("asked %d times, want %d", w.askings, want)
				}
			})
		})
	}
}

func TestAnInjectedHookWaitsAsADrainDoes(t *testing.T) {
	headless := func(w *world) { w.with(func() { w.services[0].Headless = true }) }
	noService := func(w *world) { w.with(func() { w.services = nil }) }
	blind := func(w *world) { w.with(func() { w.blind = true }) }
	for name, c := range map[string]struct {
		gap, lasting, grace time.Duration
		prepare             func(*world)
		after               time.Duration
	}{
		"no traffic":            {grace: 150 * second, after: second},
		"a busy pod":            {gap: busyGap, lasting: second, grace: 150 * second, after: 6 * second},
		"a lagging balancer":    {gap: busyGap, lasting: 40 * second, grace: 150 * second, after: 45 * second},
		"sparse traffic":        {gap: 15 * second, lasting: forEver, grace: 150 * second, after: 10 * second},
		"no table":              {grace: 150 * second, prepare: blind, after: 10 * second},
		"endless traffic":       {gap: busyGap, lasting: forEver, grace: 150 * second, after: 120 * second},
		"only its own time":     {gap: busyGap, lasting: forEver, grace: 30 * second, after: 0},
		"a headless Service":    {gap: busyGap, lasting: forEver, grace: 150 * second, prepare: headless, after: 10 * second},
		"clients of its own IP": {gap: busyGap, lasting: forEver, grace: 150 * second, prepare: noService, after: 0},
	} {
		inWorld(t, name, func(w *world) {
			w.run("a", c.gap, c.lasting, 0)
			w.run("other", busyGap, forEver, 0)
			target := w.inject("a")
			w.inject("other")
			if w.remove("other", time.Hour); c.prepare != nil {
				c.prepare(w)
			}
			w.remove("a", c.grace)
			w.want(w.askFor(target), c.after, "")
		})
	}
}
