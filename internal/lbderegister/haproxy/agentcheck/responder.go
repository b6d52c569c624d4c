// Package agentcheck answers HAProxy's agent-check: whether the node, or one of its pods, is to be drained.
package agentcheck

import (
	"bufio"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

const (
	maxConnections = 256
	// maxQuestion is room for an IPv6 address and a line's end.
	maxQuestion = 64
	// questionWait ends a question that has no line's end, as when a server has no agent-send.
	questionWait = 500 * time.Millisecond
	writeTimeout = time.Second
)

// Words are the answers that take a server out and bring it back.
type Words struct{ Leave, Return string }

var (
	// ByState makes HAProxy show DRAIN. HAProxy lets either word end an operator's maint.
	ByState = Words{Leave: "drain", Return: "ready"}
	// ByWeight has the same effect on clients, and never touches a maint. HAProxy shows UP, with weight 0.
	ByWeight = Words{Leave: "0%", Return: "100%"}
)

// Options are what a Responder works with.
type Options struct {
	// Judge is given a pod's address, or the zero address for the node.
	Judge func(netip.Addr) Verdict
	Words Words
	// StateDir keeps, through a reboot, which servers have been drained.
	StateDir string
	Log      *slog.Logger
}

// Responder has no opinion on a server unless it is leaving, or has just come back.
type Responder struct {
	options Options
	drained *drainedServers
}

// New reads what an earlier agent has drained.
func New(options Options) *Responder {
	return &Responder{options: options, drained: loadDrained(options.StateDir, options.Log)}
}

// Serve answers until ctx ends, and closes the listener.
func (r *Responder) Serve(ctx context.Context, listener net.Listener) {
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	var open sync.WaitGroup
	defer open.Wait()
	room := make(chan struct{}, maxConnections)
	for {
		conn, err := listener.Accept()
		if err != nil {
			if errors.Is(err, net.ErrClosed) || !step.Pause(ctx, nil, 100*time.Millisecond) {
				return
			}
			continue
		}
		select {
		case room <- struct{}{}:
			open.Go(func() {
				r.respond(conn)
				<-room
			})
		default:
			_ = conn.Close() // HAProxy takes no answer as no change
		}
	}
}

func (r *Responder) respond(conn net.Conn) {
	defer conn.Close()
	_ = conn.SetReadDeadline(time.Now().Add(questionWait))
	addr, ok := readQuestion(conn)
	// HAProxy ignores what follows a #, and shows it to nobody. It is for a person who tries the port.
	answer := "# want a pod's IP address, or an empty line for the node"
	if ok {
		answer = r.answer(addr)
	}
	_ = conn.SetWriteDeadline(time.Now().Add(writeTimeout))
	_, _ = io.WriteString(conn, answer+"\n")
}

// readQuestion returns the zero address for the node.
func readQuestion(conn io.Reader) (addr netip.Addr, ok bool) {
	line, err := bufio.NewReaderSize(conn, maxQuestion).ReadSlice('\n')
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, os.ErrDeadlineExceeded) {
		return netip.Addr{}, false
	}
	text := strings.TrimSpace(string(line))
	addr, err = netip.ParseAddr(text)
	return addr.WithZone("").Unmap(), err == nil || text == ""
}

func (r *Responder) answer(addr netip.Addr) string {
	switch r.options.Judge(addr) {
	case Leaving:
		r.drained.add(addr)
		return r.options.Words.Leave
	case Staying:
		if r.drained.mustReturn(addr) {
			return r.options.Words.Return
		}
	}
	return ""
}
