package disconnect

import (
	"context"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/test/testnet"
)

// closePooled reads the table until ctx ends, on the test's own thread, which is in the node's namespace.
func closePooled(ctx context.Context, t *testing.T, from time.Time) (int, error) {
	m, w := conntrack.NewMeter(time.Minute), front(testnet.ClusterPort)
	pool := NewPoolCloser(conntrack.NewPacer(conntrack.ThreadTime)).Open(ctx, from)
	w.OnInUse = pool.Offer
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		read(t, m, w)
	}
	return pool.Closed()
}

// useUntilReset goes on, as an exchange that a busy machine hides from the closer proves nothing to it.
// It slows down too: the closer keeps to its share of a core, so the slower that is, the longer a lull it needs.
func useUntilReset(t *testing.T, pool ...testnet.Connection) {
	const text = "as long as any earlier answer"
	for began, asking := time.Now(), true; len(pool) > 0 && time.Since(began) < 3*testnet.Patience; asking = !asking {
		time.Sleep(max(20*burst, time.Since(began)/6))
		pool = slices.DeleteFunc(pool, func(c testnet.Connection) bool {
			from, to := c.Client, c.Server
			if !asking {
				from, to = to, from
			}
			_, writeErr := io.WriteString(from, text)
			_ = to.SetReadDeadline(time.Now().Add(time.Second))
			_, readErr := io.ReadFull(to, make([]byte, len(text)))
			return writeErr != nil || readErr != nil
		})
	}
	if len(pool) > 0 {
		t.Errorf("%d connections were not reset", len(pool))
	}
}

func TestClosePooledSparesAllButPlainExchanges(t *testing.T) {
	testnet.BothFamilies(t, func(t *testing.T, n *testnet.Network) {
		open := func() testnet.Connection { return n.Connect(at(n.Node, testnet.ClusterPort)).Exchange() }
		pooled, waiting, stream, multiplexed, unproved := open(), open(), open(), open(), open()
		pause := func() { time.Sleep(20 * burst) }

		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		from := time.Now().Add(4 * time.Second)
		script := make(chan struct{})
		go func() {
			defer close(script)
			defer stop()
			pause()
			for range exchangesOfProof + 1 {
				for _, do := range []func(testnet.Connection) testnet.Connection{testnet.Connection.Ask, testnet.Connection.Answer} {
					for _, c := range []testnet.Connection{pooled, waiting, stream, multiplexed} {
						do(c)
					}
					pause()
				}
			}
			waiting.Ask()
			stream.Answer()
			multiplexed.Ask()
			unproved.Ask()
			pause()
			multiplexed.Ask()
			pause()
			multiplexed.Answer()
			unproved.Answer()
			useUntilReset(t, pooled)
			time.Sleep(2 * disused) // the others have now been silent as long
		}()
		closed, err := closePooled(ctx, t, from)
		<-script
		if closed != 1 || err != nil {
			t.Errorf("closed %d, %v; want 1", closed, err)
		}
		for _, c := range []testnet.Connection{waiting, stream, multiplexed, unproved} {
			c.Answer()
		}
	})
}

func TestClosePooledTakesManyConnectionsInTurn(t *testing.T) {
	n := testnet.New(t, testnet.IPv4)
	const size = 100
	pool := make([]testnet.Connection, size)
	for i := range pool {
		pool[i] = n.Connect(at(n.Node, testnet.ClusterPort)).Exchange()
	}
	ctx, stop := context.WithCancel(t.Context())
	go func() {
		defer stop()
		useUntilReset(t, pool...)
		time.Sleep(20 * burst) // the last is counted after its reset
	}()
	if closed, err := closePooled(ctx, t, time.Now()); closed != size || err != nil {
		t.Errorf("closed %d, %v; want %d", closed, err, size)
	}
}

// Between two readings, an answer and the next request can look like a request and its answer.
func TestAnAnswerCountsAsLastOnlyIfItAcknowledgesEverything(t *testing.T) {
	for flags, want := range map[uint8]bool{0: true, conntrack.TCPFlagUnacked: false} {
		now := time.Now()
		x := exchanges{turn: answered, completed: exchangesOfProof}
		x.observe(&conntrack.Flow{Sent: conntrack.Counter{Packets: 2, Bytes: 301}, Received: conntrack.Counter{Packets: 1, Bytes: 201}, TCPFlags: flags}, now, 0)
		if got := x.betweenRequests(now.Add(2*burst), false); got != want {
			t.Errorf("with flags %#x, between requests: %t, want %t", flags, got, want)
		}
	}
}

func TestAnAnswerThatWasSeenLateIsNoMomentToClose(t *testing.T) {
	now := time.Now()
	x := exchanges{turn: asked, completed: exchangesOfProof, lulls: [5]time.Duration{10 * burst}}
	x.observe(&conntrack.Flow{Received: conntrack.Counter{Packets: 1, Bytes: 201}}, now, 4*burst)
	if soon := now.Add(2 * burst); x.betweenRequests(soon, false) || !x.betweenRequests(soon, true) || !x.betweenRequests(now.Add(disused), false) {
		t.Error("want it closed only in a hurry, or once it has fallen out of use")
	}
}

func TestNoCloseWhenTheNextRequestIsDue(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct {
		every, silence time.Duration
		want           bool
	}{
		{10 * ms, 0, false}, {10 * ms, 2 * ms, true}, {10 * ms, 7 * ms, false}, {10 * ms, 12 * ms, false}, {10 * ms, 21 * ms, true},
		{ms, 2 * ms, false}, {ms, 7 * ms, true},
		{time.Second, 2 * ms, false}, {time.Second, 7 * ms, true}, {time.Second, time.Second + 20*ms, false},
	} {
		now, f := time.Now(), conntrack.Flow{}
		var x exchanges
		for range exchangesOfProof + 1 {
			now = now.Add(c.every)
			f.Sent, f.Received = conntrack.Counter{Packets: f.Sent.Packets + 1, Bytes: f.Sent.Bytes + 201}, conntrack.Counter{Packets: f.Received.Packets + 1, Bytes: f.Received.Bytes + 301}
			x.observe(&f, now, 0)
		}
		if got := x.betweenRequests(now.Add(c.silence), false); got != c.want {
			t.Errorf("with a request every %s, %s after an answer: %t", c.every, c.silence, got)
		}
	}
}

func TestAnAnswerThatMayBeUnfinishedIsNotCut(t *testing.T) {
	for size, want := range map[uint64]bool{101: false, 301: true, 901: true, 2 * firstFlight: false} {
		now, f := time.Now(), conntrack.Flow{}
		var x exchanges
		exchange := func(answer uint64) {
			f.Sent = conntrack.Counter{Packets: f.Sent.Packets + 1, Bytes: f.Sent.Bytes + 201}
			x.observe(&f, now, 0)
			f.Received = conntrack.Counter{Packets: f.Received.Packets + 1, Bytes: f.Received.Bytes + answer}
			x.observe(&f, now, 0)
		}
		for range exchangesOfProof {
			if exchange(301); x.betweenRequests(now.Add(2*burst), false) {
				t.Fatal("an answer is known to be whole only once the next request has come")
			}
		}
		if exchange(size); x.betweenRequests(now.Add(2*burst), false) != want {
			t.Errorf("after answers of 301 bytes, one of %d: want %t", size, want)
		}
	}
}

func TestAPauseThatEarlierAnswersHadIsWaitedOut(t *testing.T) {
	const pause, lull = 3 * time.Millisecond, 20 * time.Millisecond
	now, f := time.Now(), conntrack.Flow{}
	var x exchanges
	send := func(after time.Duration, side *conntrack.Counter) {
		now, *side = now.Add(after), conntrack.Counter{Packets: side.Packets + 1, Bytes: side.Bytes + 301}
		x.observe(&f, now, 0)
	}
	for _, parts := range []int{1, 2, 1} {
		send(lull, &f.Sent)
		for range parts {
			send(pause, &f.Received)
		}
	}
	if x.betweenRequests(now.Add(pause), false) || !x.betweenRequests(now.Add(2*pause), false) {
		t.Error("want it closed only once a second part is overdue")
	}
}

func TestOnePoolDoesNotCrowdOutAnother(t *testing.T) {
	n := testnet.New(t, testnet.IPv4)
	n.Connect(at(n.Pod, testnet.PodPort)).Exchange()
	f := scanFor(t, at(n.Pod, testnet.PodPort))
	closer := NewPoolCloser(conntrack.NewPacer(conntrack.ThreadTime))
	closer.taken[conntrack.Tuple{}] = true // as if a follower ran
	for i, want := range []int{maxFollowed - 1, minShare} {
		pool, before := closer.Open(t.Context(), time.Now()), len(closer.offered)
		for port := range uint16(2 * maxFollowed) {
			f.Orig = conntrack.Tuple{Src: at(testnet.IPv4.Client, 1+port), Dst: at(testnet.IPv4.Pod, uint16(1+i))}
			pool.Offer(&f, time.Now())
		}
		if got := len(closer.offered) - before; got != want {
			t.Errorf("pool %d has %d flows followed, want %d", i, got, want)
		}
	}
}
