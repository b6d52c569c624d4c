package hook

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/pods/prestop"
)

const (
	// maxConnections is room for four hooks in every pod of a large node. One more is closed at once.
	maxConnections = 1024
	maxHeaderBytes = 4 << 10
	readTimeout    = 5 * time.Second
	// restAfter ends the watch of the node's pods, so that an idle agent has none.
	restAfter = time.Minute
)

// Server answers kubelet. It has Hooks only while requests come.
type Server struct {
	// Start makes no call that blocks. What it returns ends with ctx.
	Start func(ctx context.Context) *Hooks

	mu    sync.Mutex
	open  int
	hooks *Hooks
	end   context.CancelFunc
	rest  *time.Timer
}

// Serve returns when ctx ends. Closing a connection lets its pod go.
func (s *Server) Serve(ctx context.Context, listener net.Listener) {
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for ctx.Err() == nil {
		conn, err := listener.Accept()
		if err != nil {
			step.Pause(ctx, nil, 100*time.Millisecond) // out of descriptors, or closed
			continue
		}
		h := s.join(ctx)
		if h == nil {
			_ = conn.Close()
			continue
		}
		go func() {
			defer s.leave()
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			h.serve(conn)
		}()
	}
}

func (s *Server) join(ctx context.Context) *Hooks {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == maxConnections {
		return nil
	}
	if s.open++; s.hooks == nil {
		ctx, s.end = context.WithCancel(ctx)
		s.hooks = s.Start(ctx)
	}
	return s.hooks
}

func (s *Server) leave() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open--; s.rest != nil {
		s.rest.Stop()
	}
	s.rest = time.AfterFunc(restAfter, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.open == 0 && s.hooks != nil {
			s.end()
			s.hooks = nil
		}
	})
}

// serve writes nothing before the end, as kubelet may go on once it has the headers.
func (h *Hooks) serve(conn net.Conn) {
	came, addr := time.Now(), dialled(conn)
	if addr.IsValid() && !h.mayBeHookAt(addr) {
		relay(h.ctx, conn, netip.AddrPortFrom(addr, uint16(h.Settings.Port)))
		return
	}
	answer := func(status int, text string) {
		_ = conn.SetWriteDeadline(time.Now().Add(readTimeout))
		_, _ = fmt.Fprintf(conn, "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n%s\n", status, http.StatusText(status), text)
	}
	_ = conn.SetReadDeadline(came.Add(readTimeout))
	r, err := http.ReadRequest(bufio.NewReader(io.LimitReader(conn, maxHeaderBytes)))
	if err != nil || r.Method != http.MethodGet || r.ContentLength != 0 {
		answer(http.StatusBadRequest, "send a GET with no body, of at most 4 KiB")
		return
	}
	ctx, hungUp := context.WithCancel(h.ctx)
	defer hungUp()
	_ = conn.SetReadDeadline(time.Time{})
	go func() {
		_, _ = conn.Read(make([]byte, 1))
		hungUp()
	}()
	if reason, err := h.hold(ctx, prestop.Target(addr, r.URL), came); err != nil {
		answer(http.StatusNotFound, err.Error())
	} else {
		answer(http.StatusOK, reason)
	}
}

// mayBeHookAt is true while the pods cannot be read.
func (h *Hooks) mayBeHookAt(addr netip.Addr) bool {
	pods, err := h.listedPods()
	return err != nil || slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		for target := range prestop.Targets(pod, h.Settings.Port) {
			if strings.HasPrefix(target, addr.String()+"/") {
				return true
			}
		}
		return false
	})
}

// listedPods gives a watch that has just begun a moment.
func (h *Hooks) listedPods() (pods []*corev1.Pod, err error) {
	ctx, cancel := context.WithTimeout(h.ctx, rereadTimeout)
	defer cancel()
	err = kube.ErrNotListed
	h.PodsChanged.Follow(ctx, func() bool {
		pods, err = h.Pods()
		return errors.Is(err, kube.ErrNotListed)
	})
	return pods, err
}
