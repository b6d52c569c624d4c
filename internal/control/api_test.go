package control

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
)

// fakeAPI holds one Node in memory, so that tests can run on a simulated clock.
type fakeAPI struct {
	changed step.Signal

	mu   sync.Mutex
	node *corev1.Node
	down bool
	// agentWrites counts the agent's patches, and largest is the most that the annotations ever held.
	agentWrites, largest int
	state                api.State
}

func newAPI() *fakeAPI {
	return &fakeAPI{node: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1", ResourceVersion: "1", Annotations: map[string]string{}}}}
}

func (a *fakeAPI) locked(do func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	do()
}

func (a *fakeAPI) Live() (node *corev1.Node, _ error) {
	a.locked(func() { node = a.node })
	return node, nil
}

func (a *fakeAPI) annotations() map[string]string {
	node, _ := a.Live()
	return node.Annotations
}

func (a *fakeAPI) writes() (count int) {
	a.locked(func() { count = a.agentWrites })
	return count
}

func (a *fakeAPI) patch(changes annotations) *corev1.Node {
	defer a.changed.Wake()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.node = a.node.DeepCopy()
	version, _ := strconv.ParseUint(a.node.ResourceVersion, 10, 64)
	a.node.ResourceVersion = strconv.FormatUint(version+1, 10)
	for key, value := range changes {
		if delete(a.node.Annotations, key); value != nil {
			a.node.Annotations[key] = *value
		}
	}
	size := 0
	for key, value := range a.node.Annotations {
		size += len(key) + len(value)
	}
	a.largest = max(a.largest, size)
	return a.node
}

func (a *fakeAPI) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := request.Context().Err(); err != nil {
		return nil, err
	}
	node, _ := a.Live()
	if request.Method == http.MethodPatch {
		var patch kube.Patch
		if err := json.NewDecoder(request.Body).Decode(&patch); err != nil {
			return nil, err
		}
		node = a.patch(patch.Metadata.Annotations)
	}
	reply := httptest.NewRecorder()
	reply.Header().Set("Content-Type", "application/json")
	if strings.HasSuffix(request.URL.Path, "/pods") {
		node = nil // decodes as an empty list
	}
	err := json.NewEncoder(reply).Encode(node)
	return reply.Result(), err
}

func (a *fakeAPI) remote(t *testing.T) Remote {
	t.Helper()
	client, err := kube.New(&rest.Config{Host: "http://127.0.0.1", Transport: a})
	if err != nil {
		t.Fatal(err)
	}
	return Remote{Cluster: Cluster{Client: client}, Name: "n1"}
}

func (a *fakeAPI) status() (status api.Status) {
	a.locked(func() { status = api.Status{Node: "n1", Time: time.Now(), State: a.state} })
	return status
}

func (a *fakeAPI) startResponder(t *testing.T, handle Handler) (stop func()) {
	ctx, stop := context.WithCancel(t.Context())
	go (&responder{Self: a, Handle: handle, Status: a.status, Log: slog.New(slog.DiscardHandler)}).Run(ctx)
	return stop
}

func (a *fakeAPI) NextChange() <-chan struct{} { return a.changed.Next() }

func (a *fakeAPI) Annotate(_ context.Context, changes annotations) (*corev1.Node, error) {
	var down bool
	if a.locked(func() { down, a.agentWrites = a.down, a.agentWrites+1 }); down {
		return nil, context.DeadlineExceeded
	}
	return a.patch(changes), nil
}
