package load

import (
	"cmp"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

const (
	openTimeout = 5 * time.Second
	// stalledAfter is the silence that shows a stream's peer to have vanished.
	stalledAfter = 3 * time.Second
)

// A Held is a connection that stays open until the other side ends it.
type Held struct {
	Pod, Node string // who answered

	conn *conn
	done chan struct{}

	mu    sync.Mutex
	state State
}

// State is what a held connection has seen so far.
type State struct {
	LastData time.Time // a stream whose peer vanished never ends, but this stands still
	Ended    time.Time // zero while it is open, and after Close
	Cause    Cause     // how it ended: Closed or Reset, as a rule
}

// Idle opens n kept-alive connections, one after another. Each makes one request and then goes silent.
func Idle(addr string, n int) ([]*Held, error) {
	var clients []*Held
	for range n {
		h, err := hold(addr, false, func(c *conn, deadline time.Time) (answer, io.Reader, error) {
			a, err := c.get("/", true, deadline)
			return a, c.reader, err
		})
		if err != nil {
			for _, h := range clients {
				h.Close()
			}
			return nil, err
		}
		clients = append(clients, h)
	}
	return clients, nil
}

// Stream starts reading a response that never ends. It is a Loss if it is cut or stalls before Close.
func Stream(addr string) (*Held, error) {
	return hold(addr, true, func(c *conn, deadline time.Time) (answer, io.Reader, error) {
		return c.open("/stream", true, deadline)
	})
}

// Busy makes a request at each interval over one kept-alive connection, and opens no other.
// An end between two requests is no Loss.
func Busy(addr string, interval time.Duration) (*Held, error) {
	return hold(addr, false, func(c *conn, deadline time.Time) (answer, io.Reader, error) {
		a, err := c.get("/", true, deadline)
		return a, &asker{addr, c, interval}, err
	})
}

// An asker makes one request for each Read.
type asker struct {
	addr     string
	conn     *conn
	interval time.Duration
}

func (a *asker) Read([]byte) (int, error) {
	if err := a.conn.SetDeadline(time.Now().Add(a.interval)); err != nil {
		return 0, err
	}
	if _, err := a.conn.reader.Peek(1); err != nil && causeOf(err) != Timeout {
		return 0, err
	}
	start := time.Now()
	if _, err := a.conn.get("/", true, start.Add(openTimeout)); err != nil {
		if !errors.Is(err, net.ErrClosed) {
			Report(Loss{a.addr, start, time.Now(), causeOf(err)})
		}
		return 0, err
	}
	return 1, nil
}

func hold(addr string, stream bool, begin func(*conn, time.Time) (answer, io.Reader, error)) (*Held, error) {
	deadline := time.Now().Add(openTimeout)
	c, err := dial(addr, deadline)
	if err != nil {
		return nil, err
	}
	a, rest, err := begin(c, deadline)
	if err == nil {
		err = c.SetDeadline(time.Time{})
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	h := &Held{Pod: a.pod, Node: a.node, conn: c, done: make(chan struct{}), state: State{LastData: time.Now()}}
	go func() {
		defer close(h.done)
		h.watch(rest)
		if state := h.State(); stream && (state.Cause != "" || time.Since(state.LastData) > stalledAfter) {
			Report(Loss{addr, state.LastData, time.Now(), cmp.Or(state.Cause, Timeout)})
		}
	}()
	return h, nil
}

func (h *Held) watch(rest io.Reader) {
	defer h.conn.Close()
	buffer := make([]byte, 1024)
	for {
		n, err := rest.Read(buffer)
		h.mu.Lock()
		if n > 0 {
			h.state.LastData = time.Now()
		}
		if err != nil && !errors.Is(err, net.ErrClosed) {
			h.state.Ended, h.state.Cause = time.Now(), causeOf(err)
		}
		h.mu.Unlock()
		if err != nil {
			return
		}
	}
}

// State returns what the connection has seen so far.
func (h *Held) State() State {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.state
}

// Done is closed when the connection has ended.
func (h *Held) Done() <-chan struct{} { return h.done }

// Close ends the connection from this side, if it is still open.
func (h *Held) Close() {
	h.conn.Close()
	<-h.done
}
