package outcome

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// fakeAPI serves Leases with no network, so that hours can pass on a fake clock.
// TestSignalsOfAPoweroff has the real API server.
type fakeAPI struct {
	mu      sync.Mutex
	leases  map[string]*coordinationv1.Lease
	watches map[chan []byte]bool
	version int
	down    bool
	// requests counts calls, and sent counts the records in their answers and in watches.
	requests, sent int
}

func isRecord(lease *coordinationv1.Lease) bool { return lease.Labels[componentLabel] == "outcome" }

func reply[T any](status int, body T) *http.Response {
	encoded, _ := json.Marshal(body)
	return &http.Response{StatusCode: status, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(bytes.NewReader(encoded))}
}

func refuse(status int, reason metav1.StatusReason) *http.Response {
	kind := metav1.TypeMeta{Kind: "Status", APIVersion: "v1"}
	return reply(status, metav1.Status{TypeMeta: kind, Status: metav1.StatusFailure, Code: int32(status), Reason: reason})
}

func (a *fakeAPI) RoundTrip(r *http.Request) (*http.Response, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.requests++; a.down {
		return nil, errors.New("the API server is down")
	}
	_, name, named := strings.Cut(r.URL.Path, "/leases/")
	var body struct {
		coordinationv1.Lease
		Preconditions metav1.Preconditions
	}
	if r.Body != nil {
		_ = json.NewDecoder(r.Body).Decode(&body)
	}
	old := a.leases[name]
	switch {
	case r.URL.Query().Has("watch"):
		return a.watch(r), nil
	case r.Method == http.MethodGet && !named:
		limit, _ := strconv.Atoi(r.URL.Query().Get("limit"))
		items := a.records()
		items = items[:min(limit, len(items))]
		a.sent += len(items)
		return reply(http.StatusOK, coordinationv1.LeaseList{Items: items}), nil
	case r.Method == http.MethodPost && a.leases[body.Name] != nil:
		return refuse(http.StatusConflict, metav1.StatusReasonAlreadyExists), nil
	case r.Method == http.MethodPost:
		body.CreationTimestamp, body.UID = metav1.Now(), types.UID(body.Name)
		return a.change("ADDED", &body.Lease), nil
	case old == nil:
		return refuse(http.StatusNotFound, metav1.StatusReasonNotFound), nil
	case r.Method == http.MethodGet:
		return reply(http.StatusOK, old), nil
	case r.Method == http.MethodPut && body.ResourceVersion == old.ResourceVersion:
		return a.change("MODIFIED", &body.Lease), nil
	case r.Method == http.MethodDelete && *body.Preconditions.ResourceVersion == old.ResourceVersion:
		defer delete(a.leases, name)
		return a.change("DELETED", old), nil
	}
	return refuse(http.StatusConflict, metav1.StatusReasonConflict), nil
}

func (a *fakeAPI) records() (records []coordinationv1.Lease) {
	for _, name := range slices.Sorted(maps.Keys(a.leases)) {
		if isRecord(a.leases[name]) {
			records = append(records, *a.leases[name])
		}
	}
	return records
}

func (a *fakeAPI) change(kind string, lease *coordinationv1.Lease) *http.Response {
	a.version++
	lease.ResourceVersion = strconv.Itoa(a.version)
	a.leases[lease.Name] = lease
	if isRecord(lease) {
		event, _ := json.Marshal(struct {
			Type   string
			Object *coordinationv1.Lease
		}{kind, lease})
		for watch := range a.watches {
			a.sent++
			watch <- event
		}
	}
	return reply(http.StatusOK, lease)
}

func (a *fakeAPI) watch(r *http.Request) *http.Response {
	events := make(chan []byte, 1000)
	a.watches[events] = true
	reader, writer := io.Pipe()
	go func() {
		for {
			select {
			case event := <-events:
				_, _ = writer.Write(event)
			case <-r.Context().Done():
				_ = writer.CloseWithError(r.Context().Err())
				a.mu.Lock()
				defer a.mu.Unlock()
				delete(a.watches, events)
				return
			}
		}
	}()
	return &http.Response{StatusCode: http.StatusOK, Body: reader}
}

func (a *fakeAPI) requestsSoFar() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.requests
}
