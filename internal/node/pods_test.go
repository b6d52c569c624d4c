package node

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
)

func TestUsersOfThePodsShareOneWatchThatEndsWithTheLast(t *testing.T) {
	watches := make(chan context.Context, 4)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("watch") {
			watches <- r.Context()
			step.Pause(r.Context(), t.Context().Done(), time.Hour)
			return
		}
		_, _ = io.WriteString(w, `{"items": []}`)
	}))
	t.Cleanup(server.Close)
	client, err := kube.New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	pods := &Pods{Client: client, Node: "n1"}
	first, endFirst := context.WithCancel(t.Context())
	second, endSecond := context.WithCancel(t.Context())
	defer endSecond()
	if one, other := pods.Use(first, func() {}), pods.Use(second, func() {}); one != other {
		t.Error("each user has a cache of its own")
	}
	watch := <-watches
	if endFirst(); !step.Pause(watch, nil, 200*time.Millisecond) {
		t.Error("the watch ended with its first user")
	}
	if endSecond(); step.Pause(watch, nil, 20*time.Second) {
		t.Error("the watch outlives its users")
	}
}
