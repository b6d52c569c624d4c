package ask

import (
	"bytes"
	"context"
	"net/netip"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/test/testnet"
)

// stillTap returns a tap that is locked, so that only the test moves it on, and its one connection.
func stillTap(t *testing.T) (*tap, *connection) {
	r, _ := startUnaskable(t)
	r.asker.mu.Lock()
	t.Cleanup(r.asker.mu.Unlock)
	for _, c := range r.asker.tap.known {
		return r.asker.tap, c
	}
	panic("no connection")
}

func TestAPacketThatCannotBeReadCostsTheProof(t *testing.T) {
	for name, spoil := range map[string]func([]byte) []byte{
		"a wrong checksum": func(b []byte) []byte { b[len(b)-1]++; return b },
		"cut short":        func(b []byte) []byte { return b[:len(b)-1] },
	} {
		s := newSteps().streams(2)
		c := &connection{Flow: conntrack.Flow{Orig: s.addrs, Reply: s.addrs.Reversed()}, editor: &s.editor}
		tap := &tap{asker: new(Asker), queued: map[conntrack.Tuple]*connection{c.Orig: c, c.Reply: c}}
		p := s.serverPacket(s.open())
		tap.look(spoil(bytes.Clone(p.Seal())))
		if s.pass(p); s.asked {
			t.Errorf("%s: a GOAWAY was put before bytes that the client may have", name)
		}
	}
}

func TestAConnectionThatNeverGetsItsGoAwayIsReset(t *testing.T) {
	tap, c := stillTap(t)
	reset := make(chan conntrack.Flow, 1)
	tap.asker.Reset = func(f conntrack.Flow) { reset <- f }
	ctx, end := context.WithCancel(t.Context())
	end()
	c.editor, c.askedAt, c.request = &newSteps().streams(3).editor, time.Now(), tap.asker.Open(ctx)
	if tap.renew(); tap.queued[c.Orig] != c {
		t.Fatal("it was let go with its request, before it had the GOAWAY")
	}
	c.askedAt = c.askedAt.Add(-editLasts)
	if tap.renew(); c.request.result.Cut != 1 {
		t.Fatal("it was left to stall")
	}
	<-reset
}

// An entry can be gone and its addresses taken by another before the tap has forgotten it.
func TestTwoConnectionsNeverShareAPlaceInTheQueue(t *testing.T) {
	tap, c := stillTap(t)
	other := c.Flow
	other.Orig.Src, other.ID = c.Reply.Dst, c.ID+1
	if tap.offer(&other, c.request); tap.queued[c.Reply] != c {
		t.Error("one has taken the other's packets")
	}
}

func TestTheLastPacketsAreNotDroppedWithTheRules(t *testing.T) {
	tap, c := stillTap(t)
	tap.renew()
	tap.release(c)
	clear(tap.known)
	if !tap.renew() {
		t.Error("the tap is to close while packets may be in its queue")
	}
	if tap.renew() {
		t.Error("the tap stays open")
	}
}

func TestAPacketOnLoopbackIsSeenOnce(t *testing.T) {
	const exchanges = 25
	r := newRig(testnet.New(t, testnet.IPv4), testnet.HostPort)
	c := r.ConnectFrom(r.NodeNS, r.entrance).Exchange()
	r.offerUntil(r.ask(), "the connection to be queued", func() bool { return r.queued() == 1 })
	for range exchanges {
		c.AcknowledgeAtOnce(false).Exchange()
	}
	r.asker.mu.Lock()
	defer r.asker.mu.Unlock()
	for _, known := range r.asker.tap.known {
		if known.packets >= 4*exchanges {
			t.Errorf("%d packets were seen in %d exchanges", known.packets, exchanges)
		}
	}
}

func TestWhatIsLeftOverInAPool(t *testing.T) {
	web, other := netip.MustParseAddrPort("10.0.0.2:80"), netip.MustParseAddrPort("10.0.0.2:5432")
	answered := http1{method: "GET", response: message{next: complete}}
	for name, c := range map[string]struct {
		server netip.AddrPort
		state  http1
		silent time.Duration
		want   int
	}{
		"never used":            {web, http1{}, spareAfter, 1},
		"a heartbeat":           {web, http1{}, spareAfter - 5*time.Second, 0},
		"after a response":      {web, answered, restAfter, 1},
		"between busy requests": {web, answered, 0, 0},
		"a slow request":        {web, http1{method: "GET"}, spareAfter, 0},
		"another port":          {other, http1{}, spareAfter, 0},
	} {
		r := &Request{servers: map[netip.AddrPort]bool{web: true}}
		one := &connection{request: r, editor: &editor{http1: c.state}, offeredAt: time.Now(), silentSince: time.Now().Add(-c.silent)}
		one.Reply.Src = c.server
		all := map[conntrack.Tuple]*connection{one.Orig: one}
		if got := (&tap{known: all, queued: all}).countSpare(r); got != c.want {
			t.Errorf("%s: %d are spare, want %d", name, got, c.want)
		}
	}
}
