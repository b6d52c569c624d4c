//go:build lab

package e2e

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/nodeagent/nodeagent/internal/agent"
	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/node"
	"github.com/nodeagent/nodeagent/test/lab"
)

// apiLoad counts what agents ask of the API server.
type apiLoad struct {
	mu       sync.Mutex
	requests map[string]int
	bytes    int
}

func (l *apiLoad) take() (total, bytes int, byKind string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, kind := range slices.Sorted(maps.Keys(l.requests)) {
		total, byKind = total+l.requests[kind], byKind+fmt.Sprintf("%s %d, ", kind, l.requests[kind])
	}
	bytes, l.bytes, l.requests = l.bytes, 0, map[string]int{}
	return total, bytes, byKind
}

type countingTransport struct {
	http.RoundTripper
	*apiLoad
}

func (c countingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	kind := request.Method
	for _, resource := range []string{"nodes", "pods", "services", "leases", "events", "poddisruptionbudgets"} {
		if strings.Contains(request.URL.Path, "/"+resource) {
			kind += " " + resource
		}
	}
	c.mu.Lock()
	c.requests[kind]++
	c.mu.Unlock()
	reply, err := c.RoundTripper.RoundTrip(request)
	if err == nil {
		reply.Body = countingBody{reply.Body, c.apiLoad}
	}
	return reply, err
}

type countingBody struct {
	io.ReadCloser
	*apiLoad
}

func (c countingBody) Read(buffer []byte) (int, error) {
	n, err := c.ReadCloser.Read(buffer)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bytes += n
	return n, err
}

// BenchmarkFleet runs many agents in this process, on Nodes that are only API objects. A tenth of
// them, whose names sort first, leave at once. Nothing should cost more per agent in the larger fleet.
func BenchmarkFleet(b *testing.B) {
	for _, size := range []int{30, 300} {
		b.Run(fmt.Sprint("nodes=", size), func(b *testing.B) { fleet(b, size) })
	}
}

func fleet(b *testing.B, size int) {
	const idleFor = 30 * time.Second // the Nodes count as Ready for only 50 s
	cluster, counted := lab.StartControlPlane(b), &apiLoad{requests: map[string]int{}}
	nodes := cluster.Clientset.CoreV1().Nodes()
	ctx, stop := context.WithCancel(b.Context())
	var agents sync.WaitGroup
	defer agents.Wait()
	defer stop()
	name := func(i int) string { return fmt.Sprintf("n%04d", i) }
	for i := range size {
		ready := corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}
		if _, err := nodes.Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name(i)}, Status: ready}, metav1.CreateOptions{}); err != nil {
			b.Fatal(err)
		}
		options := fleetOptions(b, cluster.RESTConfig, counted, name(i), 20000+i)
		agents.Go(func() {
			if err := agent.Run(ctx, options); err != nil {
				b.Error(err)
			}
		})
	}
	await := func(count int, kind corev1.NodeConditionType, reason string) {
		lab.Eventually(b, time.Minute, fmt.Sprint(count, " Nodes to be ", reason), func() error {
			time.Sleep(500 * time.Millisecond)
			list, err := nodes.List(ctx, metav1.ListOptions{})
			if err != nil {
				return err
			}
			have := len(slices.DeleteFunc(list.Items, func(n corev1.Node) bool { return node.Condition(&n, kind).Reason != reason }))
			return unless(have == count, "%d are", have)
		})
	}
	measure := func(phase string, agents int) {
		total, bytes, byKind := counted.take()
		b.ReportMetric(float64(total)/float64(agents), "requests/"+phase)
		b.ReportMetric(float64(bytes)/1000/float64(agents), "kB/"+phase)
		b.Logf("%s: %s", phase, byKind)
	}
	await(size, api.ConditionProtected, api.ReasonTriggerOff)
	measure("start", size)

	for i := range size / 10 {
		if _, err := nodes.Patch(ctx, name(i), types.MergePatchType, []byte(`{"spec": {"unschedulable": true}}`), metav1.PatchOptions{}); err != nil {
			b.Fatal(err)
		}
	}
	await(size/10, api.ConditionDraining, "Drained")
	time.Sleep(2 * time.Second)
	measure("drain", size/10)
	time.Sleep(idleFor)
	measure("idle-30s", size)
	b.ReportMetric(0, "ns/op")
}

// fleetOptions keep an agent away from this machine's bus and directories.
func fleetOptions(b *testing.B, admin *rest.Config, counted *apiLoad, name string, port int) agent.Options {
	dir := b.TempDir()
	b.Setenv("DBUS_SYSTEM_BUS_ADDRESS", "unix:path="+filepath.Join(dir, "none"))
	restConfig := rest.CopyConfig(admin)
	restConfig.Wrap(func(next http.RoundTripper) http.RoundTripper { return countingTransport{next, counted} })
	client, err := kube.New(restConfig)
	if err != nil {
		b.Fatal(err)
	}
	settings := config.Default()
	settings.Triggers, settings.Listen = config.Triggers{Cordon: true}, fmt.Sprint("127.0.0.1:", port)
	return agent.Options{
		Config: settings, Client: client, Node: name, Namespace: metav1.NamespaceSystem, Log: slog.New(slog.DiscardHandler),
		StateDir: filepath.Join(dir, "state"), RunDir: filepath.Join(dir, "run"), DropInDir: filepath.Join(dir, "logind"),
	}
}
