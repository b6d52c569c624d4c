package agent

import (
	"cmp"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/pods"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// plannedCluster is n1 with one pod of a Job, on an API server that only lists.
type plannedCluster struct {
	labels, peerReady, forbidden string
	keepPods                     bool
}

func (c plannedCluster) agent(t *testing.T) *agent {
	lists := map[string]string{
		"nodes": `{"metadata": {"name": "n1", "uid": "1", "labels": {` + c.labels + `}}},
			{"metadata": {"name": "n2", "uid": "2"}, "status": {"conditions": [{"type": "Ready", "status": "` + cmp.Or(c.peerReady, "True") + `"}]}}`,
		"pods": `{"metadata": {"namespace": "default", "name": "job", "ownerReferences": [{"kind": "Job", "controller": true}]},
			"spec": {"volumes": [{"name": "v", "emptyDir": {}}], "containers": [{"volumeMounts": [{"name": "v", "mountPath": "/data"}]}]}}`,
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch resource := path.Base(r.URL.Path); {
		case r.Method != http.MethodGet:
			t.Errorf("the plan sent %s %s", r.Method, r.URL)
		case resource == c.forbidden:
			http.Error(w, "no leave to list "+resource, http.StatusForbidden)
		case r.URL.Query().Has("watch"):
			<-r.Context().Done()
		default:
			_, _ = io.WriteString(w, `{"items": [`+lists[resource]+`]}`)
		}
	}))
	t.Cleanup(server.Close)
	client, err := kube.New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	settings := config.Default()
	settings.Pods.Move = !c.keepPods
	a := newAgent(Options{Config: settings, Client: client, Node: "n1", StateDir: t.TempDir(), RunDir: t.TempDir(), Log: slog.New(slog.DiscardHandler)})
	a.build(t.Context(), journal.InMemory())
	go a.cloud.Run(t.Context(), trigger.NopInbox{}, false)
	return a
}

func TestThePlanGoesByTheNodeAndTheSettings(t *testing.T) {
	for _, c := range []struct {
		cluster       plannedCluster
		summary, risk string
	}{
		{plannedCluster{}, "cordon the node, set the exclusion label, leave 0 balancers, move 1 of 1 pod", "needs --delete-emptydir-data"},
		{plannedCluster{keepPods: true}, "set the exclusion label, leave 0 balancers, move 0 of 1 pod", "pods.move is off"},
		{plannedCluster{peerReady: "False"}, "leave 0 balancers, move 0 of 1 pod", "no other node can run the pods"},
		{plannedCluster{labels: `"node-role.kubernetes.io/control-plane": ""`}, "do nothing, as this is a control-plane node", ""},
	} {
		plan, err := c.cluster.agent(t).planner.ForRequest(t.Context(), nil)
		risks := strings.Join(plan.AllRisks(), "; ")
		if err != nil || !strings.HasPrefix(plan.Summary(), c.summary) || !strings.Contains(risks, c.risk) || (risks == "") != (c.risk == "") {
			t.Errorf("%+v: would %s, with the risks %q: %v", c.cluster, plan.Summary(), risks, err)
		}
		for _, pod := range plan.Pods {
			if pod.Controller != "Job" || !pod.EmptyDir {
				t.Errorf("%+v: want a Job's pod with an emptyDir, got %+v", c.cluster, pod)
			}
		}
	}
}

func TestAPlanThatCannotSeeSaysWhatIsMissing(t *testing.T) {
	for _, resource := range []string{"services", "pods"} {
		if _, err := (plannedCluster{forbidden: resource}).agent(t).planner.ForRequest(t.Context(), nil); err == nil || !strings.Contains(err.Error(), "no leave to list "+resource) {
			t.Errorf("without %s: got %v", resource, err)
		}
	}
}

func TestADryRunGoesByTheFlagsOfTheRequest(t *testing.T) {
	plan, err := plannedCluster{}.agent(t).planner.ForRequest(t.Context(), &api.Request{PodSelector: "app=other", TimeoutSeconds: 77})
	if err != nil || plan.TimeoutSeconds != 77 || len(plan.Pods) != 1 || plan.Pods[0].Why != pods.NotSelected || len(plan.Risks) > 0 {
		t.Errorf("got %+v, %v", plan, err)
	}
}
