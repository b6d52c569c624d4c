package ask

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vishvananda/netns"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/test/testnet"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a server behind a node that leaves, and another that new connections reach from then on.
type rig struct {
	*testnet.Network
	asker *Asker
	meter *conntrack.Meter
	// entrance and from say how clients reach the leaving server.
	entrance netip.AddrPort
	from     netns.NsHandle
	leaving  *countingListener
	other    net.Listener
	left     atomic.Bool
}

func newRig(n *testnet.Network, port uint16) *rig {
	r := &rig{Network: n, meter: conntrack.NewMeter(time.Minute), entrance: netip.AddrPortFrom(n.Node, port), from: n.ClientNS}
	r.asker = &Asker{Reset: func(f conntrack.Flow) { n.T.Errorf("the connection from %s was to be reset", f.Orig.Src) }}
	r.leaving = &countingListener{Listener: n.Listeners[testnet.PodPort]}
	if port == testnet.HostPort {
		r.leaving.Listener = n.Listeners[port]
	}
	n.In(n.ClientNS, func() {
		var err error
		r.other, err = net.Listen("tcp", "127.0.0.1:0")
		must(n.T, err)
	})
	n.T.Cleanup(func() { r.other.Close() })
	return r
}

// dial may be called from any goroutine.
func (r *rig) dial(ctx context.Context, _, _ string) (conn net.Conn, err error) {
	ns, to := r.from, r.entrance.String()
	if r.left.Load() {
		ns, to = r.ClientNS, r.other.Addr().String()
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // for good, so that the thread ends with the goroutine
		if err = netns.Set(ns); err == nil {
			conn, err = new(net.Dialer).DialContext(ctx, "tcp", to)
		}
	}()
	<-done
	return conn, err
}

// ask sends new connections elsewhere, and asks the open ones until the test ends.
func (r *rig) ask() *Request {
	r.left.Store(true)
	return r.asker.Open(r.T.Context())
}

// offer is one reading of the table.
func (r *rig) offer(request *Request) conntrack.Summary {
	watch := conntrack.Watch{Entrance: conntrack.Entrance{Addr: r.entrance.Addr(), Port: r.entrance.Port()}, OnInUse: func(f *conntrack.Flow, _ time.Time) { request.Offer(f) }}
	reading, err := r.meter.Read(r.T.Context(), []conntrack.Watch{watch})
	must(r.T, err)
	must(r.T, request.Result().Err)
	return reading.Summaries[0]
}

func (r *rig) offerUntil(request *Request, what string, done func() bool) {
	r.T.Helper()
	await(r.T, what, func() bool {
		r.offer(request)
		time.Sleep(200 * time.Millisecond) // a reading walks the kernel's whole hash table
		return done()
	})
}

func await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for began := time.Now(); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Since(began) > 3*testnet.Patience {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

func (r *rig) queued() int {
	r.asker.mu.Lock()
	defer r.asker.mu.Unlock()
	if r.asker.tap == nil {
		return 0
	}
	return len(r.asker.tap.queued) / 2
}

// countingListener knows how many of its connections are open.
type countingListener struct {
	net.Listener
	open atomic.Int32
}

type countedConn struct {
	net.Conn
	closed func()
}

func (c countedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

func (l *countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.open.Add(1)
	return countedConn{conn, sync.OnceFunc(func() { l.open.Add(-1) })}, nil
}

func protocols(http2 bool) *http.Protocols {
	p := new(http.Protocols)
	p.SetHTTP1(!http2)
	p.SetUnencryptedHTTP2(http2)
	return p
}

// serve runs both servers, and returns the leaving one.
func (r *rig) serve(http2 bool, handler http.HandlerFunc) (leaving *http.Server) {
	for _, listener := range []net.Listener{r.other, r.leaving} {
		server := &http.Server{Handler: handler, Protocols: protocols(http2), ErrorLog: log.New(io.Discard, "", 0)}
		go func() { _ = server.Serve(listener) }()
		r.T.Cleanup(func() { server.Close() })
		leaving = server
	}
	return leaving
}

func (r *rig) client(http2 bool) *http.Client {
	transport := &http.Transport{DialContext: r.dial, Protocols: protocols(http2), MaxConnsPerHost: 1}
	r.T.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: 3 * testnet.Patience}
}

// hostile is a body full of what looks like responses and frames.
var hostile = func() (b []byte) {
	for s := newScript(randomOf(0)); len(b) < 1<<20; {
		for _, part := range s.hostileBody() {
			b = append(b, part...)
		}
	}
	return b
}()

// digest answers with the checksum of the request's body, and then as many bytes as it is asked for.
func digest(w http.ResponseWriter, request *http.Request) {
	body, _ := io.ReadAll(request.Body)
	size, _ := strconv.Atoi(request.URL.RawQuery)
	sum := sha256.Sum256(body)
	_, _ = w.Write(append(sum[:], hostile[:size]...))
}

// post is never retried, as its body cannot be read twice.
func post(client *http.Client, most int) error {
	sent, size := hostile[rand.N(1000):][:1+rand.N(most)], rand.N(most)
	response, err := client.Post(fmt.Sprintf("http://server/?%d", size), "", io.NopCloser(bytes.NewReader(sent)))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	got, err := io.ReadAll(response.Body)
	if sum := sha256.Sum256(sent); err == nil && !bytes.Equal(got, append(sum[:], hostile[:size]...)) {
		return fmt.Errorf("a response of %d bytes has changed", size)
	}
	return err
}

// load is clients that make one request after another.
type load struct {
	t        *testing.T
	all      sync.WaitGroup
	stopping atomic.Bool
	// counts has each client's answers so far.
	counts []*atomic.Int64

	mu       sync.Mutex
	failures []error
}

func newLoad(t *testing.T) *load {
	l := &load{t: t}
	t.Cleanup(func() { l.stop() })
	return l
}

func (l *load) add(request func() error) {
	count := new(atomic.Int64)
	l.counts = append(l.counts, count)
	l.all.Go(func() {
		for !l.stopping.Load() {
			if err := request(); err != nil {
				l.mu.Lock()
				l.failures = append(l.failures, err)
				l.mu.Unlock()
			}
			count.Add(1)
		}
	})
}

// awaitMore returns when every client has made some more requests.
func (l *load) awaitMore() {
	l.t.Helper()
	before := make([]int64, len(l.counts))
	for i, count := range l.counts {
		before[i] = count.Load()
	}
	for i, count := range l.counts {
		await(l.t, "a client to go on", func() bool { return count.Load() >= before[i]+3 })
	}
}

func (l *load) stop() (failures []error) {
	l.stopping.Store(true)
	l.all.Wait()
	return l.failures
}

func (l *load) wantNoFailure() {
	l.t.Helper()
	if failures := l.stop(); len(failures) > 0 {
		l.t.Errorf("%d requests failed, the first with: %v", len(failures), failures[0])
	}
}

// slowly keeps the requests from taking all of the processor, and leaves each connection in a request most of the time.
func slowly(handler http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		time.Sleep(10*time.Millisecond + rand.N(20*time.Millisecond))
		handler(w, request)
	}
}

// start runs clients on so many connections. Those of HTTP/2 have three requests under way.
func (r *rig) start(http2 bool, connections, largestBody int) *load {
	l := newLoad(r.T)
	for range connections {
		client := r.client(http2)
		for i := 0; i == 0 || http2 && i < 3; i++ {
			l.add(func() error { return post(client, largestBody) })
		}
	}
	l.awaitMore()
	return l
}

// wantAllToLeave asks, stops the server once it has no connection, and wants no request to fail.
func (r *rig) wantAllToLeave(l *load, stopServer func()) {
	r.T.Helper()
	connections, request := int(r.leaving.open.Load()), r.ask()
	r.offerUntil(request, "all clients to leave", func() bool { return r.leaving.open.Load() == 0 })
	stopServer()
	l.awaitMore()
	l.wantNoFailure()
	if result := request.Result(); result != (Result{Asked: connections}) {
		r.T.Errorf("got %+v, want %d asked", result, connections)
	}
}

func bothProtocols(t *testing.T, test func(t *testing.T, http2 bool)) {
	t.Parallel()
	t.Run("HTTP1", func(t *testing.T) { test(t, false) })
	t.Run("HTTP2", func(t *testing.T) { test(t, true) })
}
