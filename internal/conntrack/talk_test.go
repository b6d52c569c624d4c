package conntrack

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// The tests enter no namespace but their own.
func init() { namespaceDir = os.DevNull }

// localMeter is one that finds the pod's namespace, as on the pod's own node.
func (n *network) localMeter(idleAfter time.Duration) *Meter {
	m := NewMeter(idleAfter)
	m.namespaces.dir = n.t.TempDir()
	must(n.t, os.Symlink(fmt.Sprint("/proc/self/fd/", int(n.podNS)), filepath.Join(m.namespaces.dir, "pod")))
	return m
}

// follow reads for so long.
func follow(t *testing.T, m *Meter, w Watch, lasting time.Duration) {
	for began := time.Now(); time.Since(began) < lasting; time.Sleep(100 * time.Millisecond) {
		read(t, m, w)
	}
}

func (c connection) send(from, to net.Conn, size int) { pass(c.t, from, to, strings.Repeat("x", size)) }

func TestASilentConnectionIsInUseWhileItsRequestHasNoAnswer(t *testing.T) {
	const apart = 30 * time.Millisecond // more than a tick of the kernel's clock
	type play func(c connection, look func())
	for name, c := range map[string]struct {
		play  play
		local bool
		inUse int
	}{
		"a first request, elsewhere": {func(c connection, _ func()) { c.ask() }, false, 1},
		"a later request, elsewhere": {func(c connection, look func()) { c.exchange(); look(); c.ask() }, false, 1},
		"answered, elsewhere":        {func(c connection, look func()) { c.exchange(); look(); c.exchange() }, false, 0},
		"an acknowledgement frame, elsewhere": {func(c connection, look func()) {
			c.exchange()
			look()
			c.send(c.client, c.server, 31)
		}, false, 0},
		"a ping during a request, elsewhere": {func(c connection, look func()) {
			c.ask()
			look()
			c.send(c.server, c.client, 39)
			c.send(c.client, c.server, 39)
		}, false, 1},
		"asked before the first reading": {func(c connection, _ func()) { c.exchange(); time.Sleep(10 * apart); c.ask() }, true, 1},
		"asked just after an answer":     {func(c connection, _ func()) { c.exchange().ask() }, true, 1},
		"answered at once":               {func(c connection, _ func()) { c.exchange().exchange() }, true, 0},
		"answered slowly":                {func(c connection, _ func()) { c.exchange().ask(); time.Sleep(apart); c.answer() }, true, 0},
		"an acknowledgement frame": {func(c connection, look func()) {
			c.exchange()
			look()
			c.send(c.server, c.client, 100)
			time.Sleep(apart)
			c.send(c.client, c.server, 9)
		}, true, 0},
		"a download that the client has paused": {func(c connection, _ func()) {
			must(c.t, c.ask().server.SetWriteDeadline(time.Now().Add(300*time.Millisecond)))
			_, _ = c.server.Write(make([]byte, 16<<20))
		}, true, 1},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNetwork(t, ipv4)
			m, w := NewMeter(time.Second), front(clusterPort)
			if c.local {
				m = n.localMeter(time.Second)
			}
			c.play(n.connect(at(n.node, clusterPort)), func() { read(t, m, w) })
			follow(t, m, w, 3*time.Second)
			await(t, m, w, counts{c.inUse, 1 - c.inUse, 1})
		})
	}
}

func TestALongRequestIsOngoingUntilItsAnswer(t *testing.T) {
	bothFamilies(t, func(t *testing.T, n *network) {
		m, w := n.localMeter(time.Second), back(n.pod)
		c := n.connect(at(n.node, localPort)).exchange().ask()
		read(t, m, w)
		follow(t, m, w, ongoingAfter+time.Second)
		if s := read(t, m, w)[0]; s.Ongoing != 1 || s.Hidden {
			t.Errorf("got %+v, want one ongoing request", s)
		}
		wantClosed(t, m, w, FlowsInLull, Closed{})
		c.answer()
		await(t, m, w, counts{0, 1, 1})
	})
}

func TestStreamsAreOngoingAndPoolsAreNot(t *testing.T) {
	n := newNetwork(t, ipv4)
	m := n.localMeter(time.Minute)
	download, upload := n.connect(at(n.node, clusterPort)).ask(), n.connect(at(n.node, clusterPort)).exchange()
	flowControlled, pool := n.connect(at(n.node, clusterPort)).ask(), n.connect(at(n.node, localPort))
	var streams Summary
	for round, began := 0, time.Now(); time.Since(began) < ongoingAfter+2*time.Second || streams.Ongoing < 3 && time.Since(began) < patience; round++ {
		download.send(download.server, download.client, 3000)
		upload.send(upload.client, upload.server, 3000)
		flowControlled.send(flowControlled.server, flowControlled.client, 8000)
		flowControlled.send(flowControlled.client, flowControlled.server, 35)
		// One request in ten stays unanswered for several readings.
		switch round % 12 {
		case 0:
			pool.ask()
		case 2:
			pool.answer()
		case 3, 4, 5, 6, 7, 8, 9, 10, 11:
			pool.exchange()
		}
		s := read(t, m, front(clusterPort), front(localPort))
		if streams = s[0]; s[1].Ongoing != 0 || s[1].InUse != 1 {
			t.Fatalf("round %d: the pool is %+v", round, s[1])
		}
		time.Sleep(100 * time.Millisecond)
	}
	if streams.Ongoing != 3 {
		t.Errorf("got %+v, want three ongoing", streams)
	}
}

func TestAScrapeIsKnownByItsRoundInterval(t *testing.T) {
	const s = time.Second
	for name, c := range map[string]struct {
		segments uint32
		in, out  uint64
		span     time.Duration
		want     bool
	}{
		"every 15 s":         {5, 5 * 210, 9000, 60 * s, true},
		"every 30 s, in TLS": {7, 1901, 20_000, 120 * s, true},
		"every 5 s":          {5, 5 * 210, 9000, 20 * s, false},
		"at odd times":       {5, 5 * 210, 9000, 53 * s, false},
		"different requests": {3, 601, 9000, 30 * s, false},
		"a slow transaction": {5, 5 * 60, 500, 40 * s, false},
		"a single request":   {1, 210, 9000, 0, false},
	} {
		socket := serverSocket{segmentsIn: c.segments, bytesIn: c.in, bytesOut: c.out, sinceReceived: 4 * s}
		if socket.isScraped(c.span+4*s) != c.want {
			t.Errorf("%s: want %t", name, c.want)
		}
	}
}

func TestSocketsThatCannotBeReadLeaveTheTable(t *testing.T) {
	n := newNetwork(t, ipv4)
	m := n.localMeter(time.Minute)
	n.connect(at(n.node, clusterPort)).exchange()
	// Capabilities belong to the thread, which ends with this test.
	const netAdmin = 1 << unix.CAP_NET_ADMIN
	must(t, unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &(&[2]unix.CapUserData{{Effective: netAdmin, Permitted: netAdmin}})[0]))
	if r, err := m.Read(t.Context(), []Watch{back(n.pod)}); err != nil || r.SocketsErr == nil || r.Summaries[0].InUse != 1 || r.Summaries[0].Hidden {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestAnyAnswerOfTheKernelIsParsedOrRefused(t *testing.T) {
	r := rand.New(rand.NewPCG(9, 10))
	for range 10_000 {
		message := make([]byte, r.IntN(400))
		_, _ = io.ReadFull(rand.NewChaCha8([32]byte{byte(r.Uint32()), byte(r.Uint32())}), message)
		checkSocketMessage(t, message)
	}
}

func FuzzSocketMessage(f *testing.F) {
	f.Add(append(append(make([]byte, diagAnswerSize), infoSize+4, 0, diagInfo, 0), make([]byte, infoSize)...))
	f.Fuzz(checkSocketMessage)
}

func checkSocketMessage(t *testing.T, message []byte) {
	var s serverSocket
	if err := s.parse(message); err == nil && (!s.local.IsValid() || s.hasInfo && len(message) < diagAnswerSize+infoSize) {
		t.Errorf("%x gave %+v", message, s)
	}
}
