package agent

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

// serve starts the listeners. None of them changes anything.
func (a *agent) serve(ctx context.Context, background *sync.WaitGroup) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", a.Config.Listen)
	if err != nil {
		return fmt.Errorf("%w: choose another address with the setting listen", err)
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	routes.HandleFunc("GET /readyz", a.serveReady)
	routes.HandleFunc("GET /metrics", a.serveMetrics)
	server := newServer(routes)
	background.Go(func() { _ = server.Serve(listener) }) // it ends only by Close
	context.AfterFunc(ctx, func() { _ = server.Close() })
	return nil
}

func newServer(routes http.Handler) *http.Server {
	return &http.Server{Handler: routes, ReadTimeout: 5 * time.Second, WriteTimeout: 5 * time.Second, MaxHeaderBytes: 8 << 10}
}

// serveReady passes an agent that has tried for the lock and cannot have it: the other triggers
// work, and one node without logind must not stall every rollout. The Node's condition is the alarm.
func (a *agent) serveReady(w http.ResponseWriter, _ *http.Request) {
	switch status := a.shutdown.Status(); {
	case !a.triedForLock():
		http.Error(w, errNoLockYet.Error(), http.StatusServiceUnavailable)
	case a.holdsShutdowns() && !status.Held && status.Problem != "":
		_, _ = io.WriteString(w, "ok, but logind will not hold a shutdown: "+status.Problem+"\n")
	default:
		_, _ = io.WriteString(w, "ok\n")
	}
}
