//go:build lab

package e2e

import (
	"crypto/rand"
	"fmt"
	"maps"
	"net"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

// warmUp is long enough for the connection table to show each rate, and for the lead-in of the demo's picture.
const warmUp = (leadIn + 1) * time.Second

var (
	behindIngress     = []string{"shop", "api", "canary"}
	behindCaller      = []string{"resolver", "queue"}
	ordinaryDatabases = []string{"orders", "reports"}
)

// ordinaryWork is everything that clients have under way on the ordinary cluster.
type ordinaryWork struct {
	*ordinaryCluster
	requests  map[string]*load.Generator
	keptAlive *load.Steady
	databases map[string]database
	scrapes   *load.Generator
	// note is what was written to the emptyDir.
	note string
	// lastServed is the end of the leaving node's last request or session. countLosses sets it.
	lastServed  time.Time
	podsLeaving []string
}

// A workloadLoss is how many of a workload's requests, transactions or other things were lost.
type workloadLoss struct {
	workload, things string
	lost, of         int
}

// startWork returns when all the work is under way, and nothing has failed. The node must then leave at once.
func (c *ordinaryCluster) startWork() *ordinaryWork {
	c.t.Helper()
	w := &ordinaryWork{
		ordinaryCluster: c, note: rand.Text(),
		requests: map[string]*load.Generator{}, databases: map[string]database{},
	}
	c.shell("deployment/notes", "echo "+w.note+" >/data/note")
	for _, pod := range c.pods("") {
		// A StatefulSet's pod comes back under its name on another node.
		if pod.Spec.NodeName == c.leaving.Name && pod.Labels[appsv1.StatefulSetPodNameLabel] == "" {
			w.podsLeaving = append(w.podsLeaving, pod.Name)
		}
	}
	w.startRequests()
	warm := time.After(warmUp)
	w.scrapes = w.startGenerator(load.Options{
		Addr: net.JoinHostPort(c.leaving.IP, fmt.Sprint(exporterPort)), Path: "/metrics",
		Rate: 1.0 / 5, KeepAlive: true, SlowEvery: -1, Probe: true,
	})
	for _, name := range ordinaryDatabases {
		w.databases[name] = c.startDatabaseClients(name)
	}
	for _, name := range ordinaryDatabases {
		c.awaitSessions(name)
	}
	<-warm
	w.startJob()
	if counts := w.counts(); counts.Failed > 0 {
		c.t.Fatalf("requests fail before anything has happened: %s", w.stopRequests())
	}
	return w
}

func (w *ordinaryWork) startRequests() {
	w.t.Helper()
	caller := net.JoinHostPort(w.livePods("caller")[0].Status.PodIP, "80")
	loads := map[string]load.Options{}
	for addr, names := range map[string][]string{w.balancer.Addr().String(): behindIngress, caller: behindCaller} {
		for _, name := range names {
			loads[name] = load.Options{Addr: addr, Path: "/" + name + "/", Rate: 20}
		}
	}
	// A pod is Ready a moment before every kube-proxy knows it.
	w.eventually(time.Minute, "every Service to answer", func() error {
		var probes []*load.Generator
		for _, options := range loads {
			options.SlowEvery, options.Probe = -1, true
			probes = append(probes, load.Start(options))
		}
		time.Sleep(500 * time.Millisecond)
		result := total(probes...)
		return unless(result.Failed == 0, "%s", result)
	})
	for name, options := range loads {
		w.requests[name] = w.startGenerator(options)
	}
	w.keptAlive = load.StartSteady(w.balancer.Addr().String()+"/api", 12, load.HTTP1, 4*steadyRequest)
	w.t.Cleanup(func() { w.keptAlive.Stop() })
}

func (w *ordinaryWork) startGenerator(options load.Options) *load.Generator {
	generator := load.Start(options)
	w.t.Cleanup(func() { generator.Stop() })
	return generator
}

// startJob starts 30 s of work on the leaving node, which fails on SIGTERM and has no retry.
func (w *ordinaryWork) startJob() {
	w.t.Helper()
	w.Apply(fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: migrate}, spec: {backoffLimit: 0, template: {
		metadata: {labels: {app: migrate}}, spec: {nodeName: %s, restartPolicy: Never,
		containers: [{name: app, image: %q, command: [sh, -c, 'trap "exit 1" TERM; sleep 30 & wait $!']}]}}}}`,
		w.leaving.Name, lab.BusyboxImage))
	w.eventually(time.Minute, "the Job to run", func() error {
		pods := w.pods("app=migrate")
		return unless(len(pods) == 1 && pods[0].Status.Phase == corev1.PodRunning, "not yet")
	})
}

// counts adds up the HTTP requests so far.
func (w *ordinaryWork) counts() (sum load.Counts) {
	for _, generator := range w.requests {
		counts := generator.Counts()
		sum.Sent, sum.OK, sum.Failed = sum.Sent+counts.Sent, sum.OK+counts.OK, sum.Failed+counts.Failed
	}
	return sum
}

// stopRequests stops all generators at the same moment, and may be called again.
func (w *ordinaryWork) stopRequests() load.Result {
	for _, generator := range w.requests {
		go generator.Stop()
	}
	result := total(slices.Collect(maps.Values(w.requests))...)
	slices.SortFunc(result.Requests, func(a, b load.Request) int { return a.Start.Compare(b.Start) })
	return result
}

// countLosses ends the work, boots the node that is off, and looks for the data.
// Scrapes are not counted: those of a machine that is off fail, however it left.
func (w *ordinaryWork) countLosses() (losses []workloadLoss) {
	w.t.Helper()
	go w.keptAlive.Stop()
	w.lastServed = lastServedBy(w.leaving, w.stopRequests(), w.podsLeaving...)
	if scrapes := w.scrapes.Stop(); scrapes.Failed == scrapes.Sent {
		w.t.Errorf("the exporter was never scraped: %s", scrapes)
	}
	for _, name := range slices.Concat(behindIngress, behindCaller) {
		result := w.requests[name].Stop()
		if result.Failed > 0 {
			w.t.Logf("%s: %s", name, result)
		}
		losses = append(losses, workloadLoss{name, "requests", result.Failed, result.Sent})
	}
	keptAlive := w.keptAlive.Stop()
	if keptAlive.Failed > 0 {
		w.t.Logf("kept alive: %s", keptAlive)
	}
	losses = append(losses, workloadLoss{"api", "kept-alive requests", keptAlive.Failed, keptAlive.Sent})
	committed := map[string]int{}
	for _, name := range ordinaryDatabases {
		kept, aborted := w.databases[name].kept.stop()
		brief, failed := w.databases[name].brief.stop()
		committed[name] = kept + brief
		if ended := w.databases[name].kept.endedAt; ended.After(w.lastServed) {
			w.lastServed = ended
		}
		losses = append(losses, workloadLoss{name, "transactions", aborted, aborted + kept}, workloadLoss{name, "new sessions", failed, failed + brief})
	}

	w.bootAgain()
	_, rows := w.countByNode("orders", "SELECT count(*) FROM entries")
	note := w.shell("deployment/notes", "if [ -e /data/note ]; then cat /data/note; fi")
	return append(losses,
		// A commit whose answer was lost leaves a row too many.
		workloadLoss{"orders", "committed rows", max(committed["orders"]-rows, 0), committed["orders"]},
		lossOfOne("notes", "files", note != w.note),
		lossOfOne("migrate", "Jobs", !w.jobSucceeded()))
}

func lossOfOne(workload, things string, lost bool) workloadLoss {
	loss := workloadLoss{workload: workload, things: things, of: 1}
	if lost {
		loss.lost = 1
	}
	return loss
}

func (w *ordinaryWork) jobSucceeded() bool {
	w.t.Helper()
	var ended string
	w.eventually(time.Minute, "the Job to end", func() error {
		ended = w.Kubectl("get", "job", "migrate", "-o", "jsonpath=succeeded={.status.succeeded} failed={.status.failed}")
		return unless(ended != "succeeded= failed=", "it has not")
	})
	return ended == "succeeded=1 failed="
}
