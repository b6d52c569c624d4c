package agent

import (
	"cmp"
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
	server := &http.Server{Handler: routes, ReadTimeout: 5 * time.Second, WriteTimeout: 5 * time.Second, MaxHeaderBytes: 8 << 10}
	background.Go(func() { _ = server.Serve(listener) }) // it ends only by Close
	context.AfterFunc(ctx, func() { _ = server.Close() })
	return nil
}

func (a *agent) serveReady(w http.ResponseWriter, _ *http.Request) {
	if status := a.shutdown.Status(); a.Config.Triggers.Shutdown && !status.Held && !a.draining.Load() {
		http.Error(w, cmp.Or(status.Problem, "the shutdown lock is not held yet"), http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ok\n")
}
