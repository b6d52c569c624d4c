package pods

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/nodeagent/nodeagent/internal/kube"
)

// memoryAPI is an API server for tests on a fake clock. It has one namespace, no controllers and no
// PodDisruptionBudgets, and allows every eviction. Tests of what a server refuses use a cluster.
type memoryAPI struct {
	events []corev1.Event
	mu     sync.Mutex
	pods   map[string]*corev1.Pod
	// others are read-only, by "resource/name".
	others  map[string]metav1.Object
	version int
	watches []*podWatch
	// failing has status codes by "METHOD resource".
	failing map[string]int
	// losePatchReply applies a patch and answers with a time-out. deaf drops the watches' events.
	losePatchReply, deaf bool
	stopped              []string
	leases               map[string]*coordinationv1.Lease
	// cache, if set, is all that a list from the cache shows.
	cache map[string]*corev1.Pod
}

type podWatch struct {
	matches func(*corev1.Pod) bool
	events  chan []byte
}

func (a *memoryAPI) locked(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
}

// store deletes the pod if next is nil.
func (a *memoryAPI) store(name string, next *corev1.Pod) {
	last := a.pods[name]
	a.version++
	if delete(a.pods, name); next != nil {
		next.ResourceVersion = strconv.Itoa(a.version)
		a.pods[name] = next
	}
	for _, w := range a.watches {
		event := struct {
			Type   watch.EventType `json:"type"`
			Object *corev1.Pod     `json:"object"`
		}{watch.Modified, next}
		if next == nil || !w.matches(next) {
			event.Type, event.Object = watch.Deleted, last
		}
		if !a.deaf && event.Object != nil && w.matches(event.Object) {
			w.events <- encoded(event)
		}
	}
}

func (a *memoryAPI) freezeCache() { a.locked(func() { a.cache = maps.Clone(a.pods) }) }

func encoded[T any](value T) []byte {
	body, _ := json.Marshal(value)
	return body
}

func reply[T any](code int, value T) *http.Response {
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(bytes.NewReader(encoded(value)))}
}

func refuse(code int) *http.Response {
	status := apierrors.NewGenericServerResponse(code, "", schema.GroupResource{}, "", "refused", 0, false).ErrStatus
	status.Kind, status.APIVersion = "Status", "v1"
	return reply(code, status)
}

func listOf[T any](items []T) *http.Response {
	return reply(http.StatusOK, map[string][]T{"items": items})
}

func (a *memoryAPI) RoundTrip(r *http.Request) (*http.Response, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	_, path, namespaced := strings.Cut(r.URL.Path, "/namespaces/default/")
	if !namespaced {
		_, path, _ = strings.Cut(r.URL.Path, "/v1/")
	}
	resource, name, _ := strings.Cut(strings.TrimSuffix(strings.TrimSuffix(path, "/eviction"), "/status"), "/")
	call := r.Method + " " + resource
	switch {
	case a.failing[call] != 0:
		return refuse(a.failing[call]), nil
	case call == "GET pods" && name == "":
		return a.listPods(r), nil
	case resource == "pods" && a.pods[name] != nil:
		return a.servePod(r, a.pods[name].DeepCopy()), nil
	case resource == "leases":
		return a.serveLease(r, name), nil
	case call == "GET events":
		return listOf(a.events), nil
	case name == "":
		return listOf([]struct{}{}), nil
	case a.others[path] != nil:
		return reply(http.StatusOK, a.others[path]), nil
	}
	return refuse(http.StatusNotFound), nil
}

func (a *memoryAPI) listPods(r *http.Request) *http.Response {
	query := r.URL.Query()
	selector, _ := labels.Parse(query.Get("labelSelector"))
	node, byNode := strings.CutPrefix(query.Get("fieldSelector"), "spec.nodeName=")
	matches := func(pod *corev1.Pod) bool {
		return selector.Matches(labels.Set(pod.Labels)) && (!byNode || pod.Spec.NodeName == node)
	}
	source := a.pods
	if a.cache != nil && query.Has("resourceVersion") && !query.Has("watch") {
		source = a.cache
	}
	var pods []*corev1.Pod
	for _, pod := range source {
		if matches(pod) {
			pods = append(pods, pod)
		}
	}
	if query.Get("watch") == "" {
		return listOf(pods)
	}
	w := &podWatch{matches: matches, events: make(chan []byte, 1000)}
	a.watches = append(a.watches, w)
	for _, pod := range pods { // they may have changed since the list
		w.events <- []byte(`{"type":"MODIFIED","object":` + string(encoded(pod)) + `}`)
	}
	reader, writer := io.Pipe()
	context.AfterFunc(r.Context(), func() { _ = writer.Close() })
	go func() {
		for {
			select {
			case event := <-w.events:
				_, _ = writer.Write(event)
			case <-r.Context().Done():
				return
			}
		}
	}()
	return &http.Response{StatusCode: http.StatusOK, Body: reader}
}

func (a *memoryAPI) servePod(r *http.Request, pod *corev1.Pod) *http.Response {
	switch r.Method {
	case http.MethodPatch:
		var patch struct {
			kube.Patch
			Status corev1.PodStatus `json:"status"`
		}
		if json.NewDecoder(r.Body).Decode(&patch) != nil || patch.Metadata.ResourceVersion != pod.ResourceVersion {
			return refuse(http.StatusConflict)
		}
		pod.Labels, pod.Annotations = merged(pod.Labels, patch.Metadata.Labels), merged(pod.Annotations, patch.Metadata.Annotations)
		for _, condition := range patch.Status.Conditions {
			pod.Status.Conditions = append(slices.DeleteFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == condition.Type }), condition)
		}
		if owners := patch.Metadata.OwnerReferences; owners != nil {
			pod.OwnerReferences = *owners
		}
		if a.store(pod.Name, pod); a.losePatchReply {
			a.losePatchReply = false
			return refuse(http.StatusGatewayTimeout)
		}
	case http.MethodPost, http.MethodDelete:
		a.terminate(pod)
	}
	return reply(http.StatusOK, pod)
}

func (a *memoryAPI) serveLease(r *http.Request, name string) *http.Response {
	lease := a.leases[name]
	switch {
	case r.Method == http.MethodPost:
		lease = new(coordinationv1.Lease)
		if _ = json.NewDecoder(r.Body).Decode(lease); a.leases[lease.Name] != nil {
			status := apierrors.NewAlreadyExists(schema.GroupResource{}, lease.Name).ErrStatus
			status.Kind, status.APIVersion = "Status", "v1"
			return reply(http.StatusConflict, status)
		}
		a.leases[lease.Name] = lease
	case lease == nil:
		return refuse(http.StatusNotFound)
	case r.Method == http.MethodDelete:
		delete(a.leases, name)
	}
	return reply(http.StatusOK, lease)
}

func (a *memoryAPI) terminate(pod *corev1.Pod) {
	pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.NewTime(time.Now().Add(30*time.Second))), new(int64(30))
	a.stopped = append(a.stopped, pod.Name)
	a.store(pod.Name, pod)
}

func merged(into map[string]string, patch map[string]*string) map[string]string {
	into = without(into)
	for key, value := range patch {
		if delete(into, key); value != nil {
			into[key] = *value
		}
	}
	return into
}
