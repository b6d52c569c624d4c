package disconnect

import (
	"errors"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/test/testnet"
)

func scanFor(t *testing.T, to netip.AddrPort) (found conntrack.Flow) {
	t.Helper()
	watch := conntrack.Watch{Entrance: conntrack.Entrance{Addr: to.Addr(), Port: to.Port()}}
	must(t, conntrack.NewMeter(time.Minute).Walk(t.Context(), []conntrack.Watch{watch}, func(f conntrack.OpenFlow) error {
		found = *f.Flow
		return nil
	}))
	return found
}

// The connection moves on between its ends' ACKs and the resets, as it does when the agent is slow.
func TestResetsThatComeTooLateAreRepeated(t *testing.T) {
	for name, bareACKs := range map[string]int{"no bare ACK follows": 0, "more follow than may be answered": 2 * maxAnswers} {
		t.Run(name, func(t *testing.T) {
			testnet.BothFamilies(t, func(t *testing.T, n *testnet.Network) {
				c := n.Connect(at(n.Pod, testnet.PodPort)).Exchange().AcknowledgeAtOnce(false).Exchange()
				f := scanFor(t, at(n.Pod, testnet.PodPort))
				e := resetter{repeat: true}
				defer e.release()
				must(t, e.open(conntrack.TCP))
				e.begin(&f)
				for range bareACKs {
					c.AcknowledgeAtOnce(true).Exchange()
				}
				c.AcknowledgeAtOnce(false).Exchange()
				ended := make(chan error)
				go func() { ended <- converse(c) }()
				must(t, e.finish(t.Context()))
				if err := <-ended; errors.Is(err, os.ErrDeadlineExceeded) {
					t.Errorf("the connection lives on: %v", err)
				}
			})
		})
	}
}

// converse takes turns, so that every ACK goes with data, until an end fails or patience runs out.
func converse(c testnet.Connection) error {
	end := time.Now().Add(testnet.Patience)
	err := errors.Join(c.Client.SetDeadline(end), c.Server.SetDeadline(end))
	for from, to := c.Client, c.Server; err == nil; from, to = to, from {
		word := []byte{0}
		if _, err = from.Write(word); err == nil {
			_, err = to.Read(word)
		}
		time.Sleep(time.Millisecond)
	}
	return err
}

func TestAProbeIsAlwaysAnsweredAndNeverDelivered(t *testing.T) {
	testnet.BothFamilies(t, func(t *testing.T, n *testnet.Network) {
		w, err := openRawSockets()
		must(t, err)
		defer w.close()
		c := n.Connect(at(n.Pod, testnet.PodPort)).AcknowledgeAtOnce(true).Exchange()
		nextACK := func() segment {
			for began := time.Now(); time.Since(began) < testnet.Patience; w.await(linger) {
				for s, ok, _ := w.receive(); ok; s, ok, _ = w.receive() {
					if s.Src.Addr() == n.Pod {
						return s
					}
				}
			}
			t.Fatal("the server sent no ACK")
			return segment{}
		}
		for range 5 {
			must(t, w.send(nextACK().probe()))
		}
		testnet.WantSilence(t, c.Server)
		c.Exchange()
	})
}
