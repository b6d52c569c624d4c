package ask

import (
	"strings"
	"testing"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/netfilter"
)

// steps hands an editor one packet at a time, for cases that chance seldom brings.
type steps struct {
	editor
	addrs          conntrack.Tuple
	client, server uint32
	stream         uint32
}

func newSteps() *steps { return &steps{addrs: newWire(randomOf(0), talk{}).client.Tuple, stream: 1} }

func (s *steps) clientPacket(text string) packet {
	p := makePacket(s.addrs, s.client, s.server, false, []byte(text))
	s.client = p.End()
	return p
}

func (s *steps) serverPacket(text string) packet {
	p := makePacket(s.addrs.Reversed(), s.server, s.client, false, []byte(text))
	s.server = p.End()
	return p
}

func (s *steps) request(text string) *steps {
	p := s.clientPacket(text)
	if !s.done() {
		s.fromClient(&p)
	}
	return s
}

// pass returns the payload that the client gets.
func (s *steps) pass(p packet) string {
	if !s.done() {
		s.fromServer(&p, true, func() bool { return true })
	}
	return string(p.Data())
}

func (s *steps) respond(text string) string { return s.pass(s.serverPacket(text)) }

func (s *steps) exchanges(count int) *steps {
	for range count {
		s.request(fakeRequest).respond(fakeResponse)
	}
	return s
}

// open sends a new stream's request, and returns its answer.
func (s *steps) open() string {
	s.stream += 2
	s.request(frameOf(frameHeaders, endHeaders, s.stream, "a"))
	return frameOf(frameHeaders, endHeaders, s.stream, "b")
}

func (s *steps) streams(count int) *steps {
	for range count {
		s.respond(s.open())
	}
	return s
}

func TestABodyWithARequestLineDoesNotEndTheAsking(t *testing.T) {
	if s := newSteps().request(fakeRequest + "more of an upload").streams(3); !s.asked {
		t.Error("the client of HTTP/2 was not asked")
	}
	if s := newSteps().request(fakeRequest + "more of an upload").exchanges(20); !s.asked {
		t.Error("the client of HTTP/1 was not asked")
	}
}

func TestAClientThatPipelinesNowAndThenIsLeftAlone(t *testing.T) {
	s := newSteps()
	for range 3 {
		s.request(fakeRequest + fakeRequest).respond(fakeResponse + fakeResponse)
		s.exchanges(5)
	}
	if s.asked {
		t.Error("it was asked")
	}
}

func TestAClientIsAskedAfterGigabytesHavePassedUnseen(t *testing.T) {
	for _, unseen := range [][2]uint32{{3 << 30, 0}, {0, 3 << 30}} {
		for name, talk := range map[string]func(*steps, int) *steps{"HTTP/1": (*steps).exchanges, "HTTP/2": (*steps).streams} {
			s := talk(newSteps(), 1)
			s.client, s.server = s.client+unseen[0], s.server+unseen[1]
			s.overlooked()
			if !talk(s, 4).asked {
				t.Errorf("%s was not asked after %d bytes", name, unseen)
			}
		}
	}
}

func TestTheFirstSignedResponseIsNotEdited(t *testing.T) {
	signed := strings.Replace(fakeResponse, "Content-", "Signature: a=:b:\r\nContent-", 1)
	s := newSteps().exchanges(1)
	if got := s.request(fakeRequest).respond(signed); got != signed || s.asked {
		t.Errorf("the client got %q", got)
	}
}

// What is cut off comes only when the server's timer runs out, which may be after the request's deadline.
func TestAGoAwayCutsNothingOffTheEndOfAWrite(t *testing.T) {
	s := newSteps().streams(2)
	answer := s.open() + frameOf(frameData, 1, s.stream, strings.Repeat("x", 1000))
	p := s.serverPacket(answer)
	p.Flags |= netfilter.PSH
	again := reparse(&p)
	if got := s.pass(p); got != string(goAway)+answer {
		t.Errorf("the client got %d bytes, want %d", len(got), len(goAway)+len(answer))
	}
	if got := s.pass(again); len(got) > len(answer) || !strings.HasPrefix(got, string(goAway)) {
		t.Errorf("a packet that may have been too large was sent again with %d bytes", len(got))
	}
}

func TestAGoAwayDoesNotEnlargeAFullPacket(t *testing.T) {
	s := newSteps().streams(2)
	answer := s.open() + frameOf(frameData, 1, s.stream, strings.Repeat("x", 1000))
	if got := s.respond(answer); len(got) != len(answer) || !s.asked {
		t.Errorf("the client got %d bytes, want %d with a GOAWAY", len(got), len(answer))
	}
}
