package metrics

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

const (
	maxConnections = 32
	timeout        = 5 * time.Second
	listenAgain    = time.Second
)

// Serve answers GET /metrics, and nothing else, until ctx ends. It waits for a port that is taken,
// as it is by the old agent in an update.
func Serve(ctx context.Context, address string, scrape http.HandlerFunc, log *slog.Logger) {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /metrics", scrape)
	server := &http.Server{Handler: routes, ReadTimeout: timeout, WriteTimeout: timeout, MaxHeaderBytes: 8 << 10, ConnState: limitConnections()}
	context.AfterFunc(ctx, func() { _ = server.Close() })

	for warned := false; ctx.Err() == nil; step.Pause(ctx, nil, listenAgain) {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
		if err == nil {
			log.Info("serving metrics", "address", address)
			err, warned = server.Serve(listener), false
		}
		if !warned && ctx.Err() == nil {
			log.Warn("waiting for the address in metrics.listen: if this lasts, choose another", "cause", err)
			warned = true
		}
	}
}

func limitConnections() func(net.Conn, http.ConnState) {
	var open atomic.Int32
	return func(conn net.Conn, state http.ConnState) {
		switch {
		case state == http.StateNew && open.Add(1) > maxConnections:
			_ = conn.Close()
		case state == http.StateClosed:
			open.Add(-1)
		}
	}
}
