package hook

import (
	"context"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

const (
	// maxConnections is room for two hooks in every pod of a large node. One more is closed at once.
	maxConnections = 512
	maxHeaderBytes = 4 << 10
	readTimeout    = 5 * time.Second
)

// Serve answers kubelet until the ctx of Start ends. Closing a connection lets its pod go.
func (h *Hooks) Serve(listener net.Listener) {
	var open atomic.Int32
	server := &http.Server{
		Handler:        http.HandlerFunc(h.answer),
		ReadTimeout:    readTimeout,
		MaxHeaderBytes: maxHeaderBytes,
		BaseContext:    func(net.Listener) context.Context { return h.ctx },
		ConnState: func(conn net.Conn, state http.ConnState) {
			if state == http.StateNew && open.Add(1) > maxConnections {
				_ = conn.Close() // the server finds out when it reads
			} else if state == http.StateClosed {
				open.Add(-1)
			}
		},
	}
	server.SetKeepAlivesEnabled(false)
	context.AfterFunc(h.ctx, func() { _ = server.Close() })
	_ = server.Serve(listener) // it ends only by Close
}

// answer writes nothing before the end, as kubelet may go on once it has the headers.
func (h *Hooks) answer(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet || r.ContentLength != 0 {
		http.Error(w, "send a GET with no body", http.StatusBadRequest)
		return
	}
	reason, err := h.hold(r.Context(), targetOf(r.URL))
	if err != nil {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	_, _ = io.WriteString(w, reason+"\n")
}
