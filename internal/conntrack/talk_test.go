package conntrack

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/test/testnet"

	"golang.org/x/sys/unix"
)

// The tests enter no namespace but their own.
func init() { namespaceDir = os.DevNull }

// localMeter is one that finds the pod's namespace, as on the pod's own node.
func localMeter(n *testnet.Network, idleAfter time.Duration) *Meter {
	m := NewMeter(idleAfter)
	m.namespaces.dir = n.T.TempDir()
	must(n.T, os.Symlink(fmt.Sprint("/proc/self/fd/", int(n.PodNS)), filepath.Join(m.namespaces.dir, "pod")))
	return m
}

// follow reads for so long.
func follow(t *testing.T, m *Meter, w Watch, lasting time.Duration) {
	for began := time.Now(); time.Since(began) < lasting; time.Sleep(100 * time.Millisecond) {
		read(t, m, w)
	}
}

func TestASilentConnectionIsInUseWhileItsRequestHasNoAnswer(t *testing.T) {
	const apart = 30 * time.Millisecond // more than a tick of the kernel's clock
	type play func(c testnet.Connection, look func())
	for name, c := range map[string]struct {
		play  play
		local bool
		inUse int
	}{
		"a first request, elsewhere": {func(c testnet.Connection, _ func()) { c.Ask() }, false, 1},
		"a later request, elsewhere": {func(c testnet.Connection, look func()) { c.Exchange(); look(); c.Ask() }, false, 1},
		"answered, elsewhere":        {func(c testnet.Connection, look func()) { c.Exchange(); look(); c.Exchange() }, false, 0},
		"an acknowledgement frame, elsewhere": {func(c testnet.Connection, look func()) {
			c.Exchange()
			look()
			c.Send(c.Client, c.Server, 31)
		}, false, 0},
		"a ping during a request, elsewhere": {func(c testnet.Connection, look func()) {
			c.Ask()
			look()
			c.Send(c.Server, c.Client, 39)
			c.Send(c.Client, c.Server, 39)
		}, false, 1},
		"asked before the first reading": {func(c testnet.Connection, _ func()) { c.Exchange(); time.Sleep(10 * apart); c.Ask() }, true, 1},
		"asked just after an answer":     {func(c testnet.Connection, _ func()) { c.Exchange().Ask() }, true, 1},
		"answered at once":               {func(c testnet.Connection, _ func()) { c.Exchange().Exchange() }, true, 0},
		"answered slowly":                {func(c testnet.Connection, _ func()) { c.Exchange().Ask(); time.Sleep(apart); c.Answer() }, true, 0},
		"an acknowledgement frame": {func(c testnet.Connection, look func()) {
			c.Exchange()
			look()
			c.Send(c.Server, c.Client, 100)
			time.Sleep(apart)
			c.Send(c.Client, c.Server, 9)
		}, true, 0},
		"a download that the client has paused": {func(c testnet.Connection, _ func()) {
			must(t, c.Ask().Server.SetWriteDeadline(time.Now().Add(300*time.Millisecond)))
			_, _ = c.Server.Write(make([]byte, 16<<20))
		}, true, 1},
	} {
		t.Run(name, func(t *testing.T) {
			n := testnet.New(t, testnet.IPv4)
			m, w := NewMeter(time.Second), front(testnet.ClusterPort)
			if c.local {
				m = localMeter(n, time.Second)
			}
			c.play(n.Connect(at(n.Node, testnet.ClusterPort)), func() { read(t, m, w) })
			follow(t, m, w, 3*time.Second)
			await(t, m, w, counts{c.inUse, 1 - c.inUse, 1})
		})
	}
}

func TestALongRequestIsOngoingUntilItsAnswer(t *testing.T) {
	testnet.BothFamilies(t, func(t *testing.T, n *testnet.Network) {
		m, w := localMeter(n, time.Second), back(n.Pod)
		c := n.Connect(at(n.Node, testnet.LocalPort)).Exchange().Ask()
		read(t, m, w)
		follow(t, m, w, ongoingAfter+time.Second)
		if s := read(t, m, w)[0]; s.Ongoing != 1 || s.Hidden {
			t.Errorf("got %+v, want one ongoing request", s)
		}
		wantWalked(t, m, w, Busy)
		c.Answer()
		await(t, m, w, counts{0, 1, 1})
	})
}

func TestStreamsAreOngoingAndPoolsAreNot(t *testing.T) {
	n := testnet.New(t, testnet.IPv4)
	m := localMeter(n, time.Minute)
	download, upload := n.Connect(at(n.Node, testnet.ClusterPort)).Ask(), n.Connect(at(n.Node, testnet.ClusterPort)).Exchange()
	flowControlled, pool := n.Connect(at(n.Node, testnet.ClusterPort)).Ask(), n.Connect(at(n.Node, testnet.LocalPort))
	var streams Summary
	for round, began := 0, time.Now(); time.Since(began) < ongoingAfter+2*time.Second || streams.Ongoing < 3 && time.Since(began) < testnet.Patience; round++ {
		download.Send(download.Server, download.Client, 3000)
		upload.Send(upload.Client, upload.Server, 3000)
		flowControlled.Send(flowControlled.Server, flowControlled.Client, 8000)
		flowControlled.Send(flowControlled.Client, flowControlled.Server, 35)
		// One request in ten stays unanswered for several readings.
		switch round % 12 {
		case 0:
			pool.Ask()
		case 2:
			pool.Answer()
		case 3, 4, 5, 6, 7, 8, 9, 10, 11:
			pool.Exchange()
		}
		s := read(t, m, front(testnet.ClusterPort), front(testnet.LocalPort))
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
	n := testnet.New(t, testnet.IPv4)
	m := localMeter(n, time.Minute)
	n.Connect(at(n.Node, testnet.ClusterPort)).Exchange()
	// Capabilities belong to the thread, which ends with this test.
	const netAdmin = 1 << unix.CAP_NET_ADMIN
	must(t, unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &(&[2]unix.CapUserData{{Effective: netAdmin, Permitted: netAdmin}})[0]))
	if r, err := m.Read(t.Context(), []Watch{back(n.Pod)}); err != nil || r.SocketsErr == nil || r.Summaries[0].InUse != 1 || r.Summaries[0].Hidden {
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
