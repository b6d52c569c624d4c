package node

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/nodeagent/nodeagent/internal/kube"
)

// nodeAPI serves Nodes and takes Events. Its watches never say anything.
type nodeAPI struct {
	mu sync.Mutex
	// own is n1, or nil once it is deleted.
	own    *corev1.Node
	others []*corev1.Node
	// meddle is somebody else's write, between the agent's read and each of its next patches.
	meddle          []func(*corev1.Node)
	patches, listed int
	events          []corev1.Event
}

func readyNode(name string, changes ...func(*corev1.Node)) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: "1", Labels: map[string]string{}, Annotations: map[string]string{}}}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	for _, change := range changes {
		change(node)
	}
	return node
}

func labelled(key, value string) func(*corev1.Node) {
	return func(n *corev1.Node) { n.Labels[key] = value }
}

func excluded(value string) func(*corev1.Node) {
	return labelled(corev1.LabelNodeExcludeBalancers, value)
}

func cordoned(n *corev1.Node) { n.Spec.Unschedulable = true }

func (a *nodeAPI) start(t *testing.T) *Self {
	mux := http.NewServeMux()
	for pattern, handler := range map[string]http.HandlerFunc{
		"GET /api/v1/nodes": a.list, "/api/v1/nodes/n1": a.getOrPatch, "/api/v1/nodes/n1/status": a.getOrPatch,
		"POST /api/v1/namespaces/{name}/events": a.addEvent,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if r.FormValue("watch") != "" {
				<-r.Context().Done()
				return
			}
			a.mu.Lock()
			defer a.mu.Unlock()
			handler(w, r)
		})
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	client, err := kube.New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	self := Watch(t.Context(), client, "n1")
	if _, err := self.Await(t.Context()); err != nil {
		t.Fatal(err)
	}
	return self
}

func (a *nodeAPI) list(w http.ResponseWriter, r *http.Request) {
	all := []*corev1.Node{a.own}
	if fields := r.FormValue("fieldSelector"); fields != "metadata.name=n1" {
		selector, _ := labels.Parse(r.FormValue("labelSelector"))
		all = slices.DeleteFunc(append(all, a.others...), func(n *corev1.Node) bool {
			return !selector.Matches(labels.Set(n.Labels)) || fields == "spec.unschedulable=false" && n.Spec.Unschedulable
		})
	}
	from, _ := strconv.Atoi(r.FormValue("continue"))
	limit, _ := strconv.Atoi(r.FormValue("limit"))
	var page corev1.NodeList
	for _, node := range all[from:min(from+limit, len(all))] {
		page.Items = append(page.Items, *node)
		a.listed++
	}
	if from+limit < len(all) {
		page.Continue = strconv.Itoa(from + limit)
	}
	_ = json.NewEncoder(w).Encode(page)
}

func (a *nodeAPI) write(change func(*corev1.Node)) {
	change(a.own)
	version, _ := strconv.Atoi(a.own.ResourceVersion)
	a.own.ResourceVersion = strconv.Itoa(version + 1)
}

func (a *nodeAPI) getOrPatch(w http.ResponseWriter, r *http.Request) {
	if a.own == nil {
		w.WriteHeader(http.StatusNotFound)
		return
	}
	if r.Method == http.MethodPatch {
		if a.patches++; len(a.meddle) > 0 {
			a.write(a.meddle[0])
			a.meddle = a.meddle[1:]
		}
		if r.Header.Get("Content-Type") == string(types.JSONPatchType) {
			a.applyOperations(w, r)
			return
		}
		var patch kube.Patch
		_ = json.NewDecoder(r.Body).Decode(&patch)
		if version := patch.Metadata.ResourceVersion; version != "" && version != a.own.ResourceVersion {
			w.WriteHeader(http.StatusConflict)
			return
		}
		a.write(func(n *corev1.Node) {
			mergeInto(n.Labels, patch.Metadata.Labels)
			mergeInto(n.Annotations, patch.Metadata.Annotations)
			if patch.Spec != nil {
				n.Spec.Unschedulable = patch.Spec.Unschedulable
			}
		})
	}
	_ = json.NewEncoder(w).Encode(a.own)
}

// applyOperations uses the API server's own library.
func (a *nodeAPI) applyOperations(w http.ResponseWriter, r *http.Request) {
	var operations jsonpatch.Patch
	_ = json.NewDecoder(r.Body).Decode(&operations)
	before, _ := json.Marshal(a.own)
	after, err := operations.Apply(before)
	if err != nil {
		w.WriteHeader(http.StatusUnprocessableEntity)
		return
	}
	a.write(func(n *corev1.Node) { _ = json.Unmarshal(after, n) })
	_ = json.NewEncoder(w).Encode(a.own)
}

func mergeInto(values map[string]string, patch map[string]*string) {
	for key, value := range patch {
		if delete(values, key); value != nil {
			values[key] = *value
		}
	}
}

func (a *nodeAPI) addEvent(w http.ResponseWriter, r *http.Request) {
	var event corev1.Event
	_ = json.NewDecoder(r.Body).Decode(&event)
	a.events = append(a.events, event)
	_ = json.NewEncoder(w).Encode(event)
}
