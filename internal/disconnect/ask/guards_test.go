package ask

import (
	"strings"
	"testing"

	"github.com/nodeagent/nodeagent/internal/netfilter"
)

// Each case is one step from being asked, so no other guard hides the loss of its own.
func TestEachGuardOfHTTP1HoldsAlone(t *testing.T) {
	for name, talk := range map[string]func(s *steps){
		"a request that was sent before the last response came": func(s *steps) {
			p := makePacket(s.addrs, s.client, s.server-1, false, []byte(fakeRequest))
			s.fromClient(&p)
			if s.client = p.End(); !s.done() {
				t.Error("an early request did not end the looking")
			}
		},
		"a response that has not had all of the request": func(s *steps) {
			s.request(fakeRequest).pass(makePacket(s.addrs.Reversed(), s.server, s.client-1, false, []byte(fakeResponse)))
		},
		"a response in the middle of an upload": func(s *steps) {
			s.request("PUT / HTTP/1.1\r\nContent-Length: 9\r\n\r\n").respond(fakeResponse)
		},
		"a switch of protocols": func(s *steps) {
			s.request(fakeRequest).respond("HTTP/1.1 101 Switching Protocols\r\n\r\n" + fakeResponse)
		},
		"a spare line in two packets": func(s *steps) {
			s.request(fakeRequest).respond(fakeResponse[:25])
			s.respond(fakeResponse[25:])
		},
		"a body that ends with the connection": func(s *steps) {
			s.request(fakeRequest).respond("HTTP/1.1 200 OK\r\n\r\n")
			s.exchanges(3)
		},
		"two lengths": func(s *steps) {
			s.request(fakeRequest).respond("HTTP/1.1 200 OK\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n")
			s.exchanges(3)
		},
		"a response after the asking has ended": func(s *steps) {
			p := s.request(fakeRequest).serverPacket(fakeResponse)
			s.fromServer(&p, false, nil)
		},
		"urgent data": func(s *steps) {
			p := s.request(fakeRequest).serverPacket(fakeResponse)
			p.Flags |= netfilter.URG
			s.pass(p)
		},
	} {
		s := newSteps().exchanges(1)
		if talk(s); s.asked {
			t.Errorf("%s was edited", name)
		}
	}
	if !newSteps().exchanges(2).asked {
		t.Error("a plain response was not edited, so the cases prove nothing")
	}
}

func TestEachGuardOfHTTP2HoldsAlone(t *testing.T) {
	// after sends a part of the server's frames, and then lets the client catch up.
	after := func(part string) func(s *steps) {
		return func(s *steps) {
			s.respond(s.open() + part)
			s.streams(1)
		}
	}
	data := frameOf(frameData, 0, 1, strings.Repeat("x", 100))
	for name, talk := range map[string]func(s *steps){
		"within a frame's header":    after(data[:4]),
		"within a frame's payload":   after(data[:20]),
		"before a CONTINUATION":      after(frameOf(frameHeaders, 0, 1, "a")),
		"after the server's own one": after(string(goAway)),
		"though the client has bytes beyond a hole": func(s *steps) {
			answer := s.streams(1).open()
			p := makePacket(s.addrs, s.client, s.server, true, nil)
			s.fromClient(&p)
			s.respond(answer)
		},
		"though the server may not have had the acknowledgement": func(s *steps) {
			s.respond(s.open())
			s.request("").respond(data)
		},
		"though the server has not had the request that carried it": func(s *steps) {
			s.respond(s.open())
			p := s.serverPacket(data)
			s.server = p.Seq
			s.open()
			s.pass(p)
		},
	} {
		s := newSteps().streams(1)
		if talk(s); s.asked {
			t.Errorf("a GOAWAY came %s", name)
		}
	}
	if !newSteps().streams(3).asked {
		t.Error("no GOAWAY came between plain frames, so the cases prove nothing")
	}
}

func TestTLSIsNotLookedAtForLong(t *testing.T) {
	if !newSteps().request("\x17\x03\x03\x00\x01x").done() {
		t.Error("its packets are still wanted")
	}
}
