package elb

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeagent/nodeagent/internal/cloud/aws/awsclient"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/test/awsfake"
)

type (
	groupOptions = awsfake.TargetGroupOptions
	tags         = map[string]string
)

// world is a cloud and a cluster. It is the providers' Cluster and their log.
type world struct {
	testing.TB
	cloud    *awsfake.Cloud
	settings config.AWS
	subject  lbderegister.Subject
	latency  time.Duration
	leases   *oneLease
	// bodyTakes is by how much an answer is slower than a refusal.
	bodyTakes time.Duration

	mu          sync.Mutex
	nodes       []Node
	bindings    []Binding
	data        []byte
	version     int
	recordErr   error
	bindingsErr error
	requests    map[string]int
	cost        cost
	log         strings.Builder
}

// cost is what the agents have asked of the API server, and the bytes of AWS's answers.
type cost struct{ kubeRequests, recordBytes, nodesListed, awsBytes int }

func (w *world) takeCost() (c cost) {
	w.mu.Lock()
	defer w.mu.Unlock()
	c, w.cost = w.cost, cost{}
	return c
}

func pages(objects int) int { return max(1, (objects+249)/250) }

func newWorld(t testing.TB, cloud *awsfake.Cloud) *world {
	awsfake.Setenv(t, cloud.Env())
	w := &world{TB: t, cloud: cloud, settings: config.Default().AWS, requests: map[string]int{}}
	w.leases = &oneLease{world: w}
	return w
}

func scenario(t *testing.T, run func(*world)) {
	synctest.Test(t, func(t *testing.T) { run(newWorld(t, awsfake.New(t, awsfake.Options{}))) })
}

func (w *world) locked(request string) (unlock func()) {
	w.mu.Lock()
	w.requests[request]++
	return w.mu.Unlock
}

func (w *world) Nodes(context.Context) ([]Node, error) {
	defer w.locked("nodes")()
	w.cost.kubeRequests += pages(len(w.nodes))
	w.cost.nodesListed += len(w.nodes)
	return slices.Clone(w.nodes), nil
}

func (w *world) Bindings(context.Context) ([]Binding, error) {
	defer w.locked("bindings")()
	w.cost.kubeRequests += pages(len(w.bindings))
	return slices.Clone(w.bindings), w.bindingsErr
}

func (w *world) Load(context.Context) ([]byte, string, error) {
	defer w.locked("load")()
	w.cost.kubeRequests++
	w.cost.recordBytes += len(w.data)
	return w.data, strconv.Itoa(w.version), w.recordErr
}

func (w *world) Store(_ context.Context, data []byte, version string) error {
	defer w.locked("store")()
	w.cost.kubeRequests++
	w.cost.recordBytes += 2 * len(data) // The answer repeats it.
	if version != strconv.Itoa(w.version) {
		return ErrConflict
	}
	w.data, w.version = data, w.version+1
	return nil
}

func (w *world) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(line)
}

// RoundTrip delays and weighs API calls, which are the only POSTs.
func (w *world) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodPost && w.latency > 0 && !step.Pause(r.Context(), nil, w.latency) {
		return nil, r.Context().Err()
	}
	response, err := w.cloud.HTTPClient().Transport.RoundTrip(r)
	if err != nil || r.Method != http.MethodPost {
		return response, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK && w.bodyTakes > 0 && !step.Pause(r.Context(), nil, w.bodyTakes) {
		return nil, r.Context().Err()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cost.awsBytes += len(body)
	weighed := *response
	weighed.Body = io.NopCloser(bytes.NewReader(body))
	return &weighed, nil
}

func (w *world) addNode(zone string) *awsfake.Instance {
	node := w.cloud.AddInstance(awsfake.InstanceOptions{Zone: "us-east-1" + zone})
	w.mu.Lock()
	defer w.mu.Unlock()
	w.nodes = append(w.nodes, Node{InstanceID: node.ID, Zone: node.Zone})
	return node
}

func (w *world) addGroup(o groupOptions, targets ...awsfake.Target) *awsfake.TargetGroup {
	g := w.cloud.AddTargetGroup(o)
	g.Seed(targets...)
	return g
}

// addStrangers adds groups that hold a machine outside the cluster.
func (w *world) addStrangers(n int) {
	stranger := w.cloud.AddInstance(awsfake.InstanceOptions{})
	for range n {
		w.addGroup(groupOptions{}, stranger.Target(80))
	}
}

func (w *world) agent(node *awsfake.Instance) *Provider {
	w.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", node.MetadataURL())
	instance, _ := awsclient.ParseProviderID(node.ProviderID())
	log := slog.New(slog.NewTextHandler(w, nil))
	client, err := awsclient.New(w.Context(), instance, log, w)
	if err != nil {
		w.Fatal(err)
	}
	return New(client, w.settings, w, log)
}

// learned returns an agent that has learned for a while, and stopped.
func (w *world) learned(node *awsfake.Instance, d time.Duration) *Provider {
	p := w.agent(node)
	ctx, cancel := context.WithTimeout(w.Context(), d)
	defer cancel()
	p.Learn(ctx, w.leases, "kube-system")
	w.cloud.ClearRecords()
	return p
}

type finder func(context.Context, lbderegister.Subject, func(lbderegister.Group)) error

func (w *world) search(find finder) (map[string]lbderegister.Group, error) {
	groups := map[string]lbderegister.Group{}
	err := find(w.Context(), w.subject, func(g lbderegister.Group) {
		if _, again := groups[g.Name]; again {
			w.Errorf("%s was reported twice", g.Name)
		}
		groups[g.Name] = g
	})
	return groups, err
}

func (w *world) expect(find finder, want ...string) map[string]lbderegister.Group {
	w.Helper()
	groups, err := w.search(find)
	if got := slices.Sorted(maps.Keys(groups)); err != nil || !slices.Equal(got, want) {
		w.Fatalf("found %q, want %q (%v)\n%s", got, want, err, w.logged())
	}
	return groups
}

func (w *world) elbCalls() int { return len(w.cloud.Calls("elasticloadbalancing:*")) }

func own(g lbderegister.Group) (targets []lbderegister.Target) {
	for _, m := range g.Members {
		if m.OnNode {
			targets = append(targets, m.Target)
		}
	}
	return targets
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) logged() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.String()
}
