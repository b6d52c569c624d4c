package ask

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// seeds is how many connections each property is tried on. FuzzEditor goes on from there.
const seeds = 150

func randomOf(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0)) }

// checkHTTP1 runs a connection, and wants at most one spare line replaced.
func checkHTTP1(t *testing.T, seed uint64) (asked bool) {
	random := randomOf(seed)
	line := []string{dateLine, keepAliveLine}[random.IntN(2)]
	s := newScript(random).exchanges(30, line)
	w, want := newWire(random, s.talk), joined(s.server)
	w.run()
	at, asked := difference(w.client.in, want)
	if asked {
		at = bytes.LastIndexByte(want[:at], '\n') + 1
		if !s.places[at] {
			t.Fatalf("seed %d: the edit at %d is in no response's head: %.40q", seed, at, w.client.in[at:])
		}
		copy(want[at:], fmt.Sprintf("%-*s", len(line), closeLine))
	}
	wantDelivered(t, seed, w, want, joined(s.client))
	return asked
}

func wantDelivered(t *testing.T, seed uint64, w *wire, toClient, toServer []byte) {
	t.Helper()
	if at, _ := difference(w.client.in, toClient); !bytes.Equal(w.client.in, toClient) {
		t.Fatalf("seed %d: at %d the client has %.40q, want %.40q", seed, at, w.client.in[at:], toClient[at:])
	}
	if !bytes.Equal(w.server.in, toServer) {
		t.Fatalf("seed %d: the server did not get what the client sent", seed)
	}
}

// checkHTTP2 runs a connection, and wants at most one GOAWAY between two frames. If the agent dies, it may stall.
func checkHTTP2(t *testing.T, seed uint64, dies bool) (asked bool) {
	random := randomOf(seed)
	s := newScript(random).streams(40, 1+random.IntN(3))
	w, want := newWire(random, s.talk), joined(s.server)
	if dies {
		w.dieAt = w.joinAt + random.IntN(300)
	}
	w.run()
	if at := bytes.Index(w.client.in, goAway); at >= 0 {
		if asked = true; !s.places[at] {
			t.Fatalf("seed %d: the GOAWAY at %d is not between two frames", seed, at)
		}
		want = slices.Insert(want, at, goAway...)
	}
	if at, differs := difference(w.client.in, want); dies && !differs {
		return w.shift != 0
	} else if dies {
		t.Fatalf("seed %d: after the agent's death the client has %.20q at %d", seed, w.client.in[at:], at)
	}
	wantDelivered(t, seed, w, want, joined(s.client))
	return asked
}

func wantMostAsked(t *testing.T, least int, check func(seed uint64) bool) {
	t.Parallel()
	asked := 0
	for seed := range uint64(seeds) {
		if check(seed) {
			asked++
		}
	}
	if asked < least {
		t.Errorf("%d of %d connections were asked, want at least %d", asked, seeds, least)
	}
}

func TestOnlyASpareHeaderOfARealResponseIsReplaced(t *testing.T) {
	wantMostAsked(t, seeds*9/10, func(seed uint64) bool { return checkHTTP1(t, seed) })
}

func TestAGoAwayComesOnlyBetweenRealFrames(t *testing.T) {
	wantMostAsked(t, seeds*9/10, func(seed uint64) bool { return checkHTTP2(t, seed, false) })
}

func TestAnAgentThatDiesDeliversNoWrongByte(t *testing.T) {
	wantMostAsked(t, seeds/3, func(seed uint64) bool { return checkHTTP2(t, seed, true) })
}

// untouchable are talks that must pass byte for byte. Those with a handshake are seen from their start.
var untouchable = []struct {
	name      string
	fromStart bool
	make      func(s *script)
}{
	{"TLS", false, func(s *script) { s.turns(20, s.prefixed("\x17\x03\x03"), s.prefixed("\x17\x03\x03")) }},
	{"a database that stores HTTP", false, func(s *script) { s.turns(20, s.prefixed("Q\x00\x00\x00"), s.prefixed("D\x00\x00\x00")) }},
	{"a database whose replies are stored responses", false, func(s *script) { s.turns(20, always("GET page\r\n"), always(fakeResponse)) }},
	{"an echo of requests and responses", false, func(s *script) { s.turns(20, always(fakeRequest, fakeResponse), always(fakeRequest, fakeResponse)) }},
	{"a WebSocket", false, func(s *script) {
		s.turns(20, always("\x82\xa4\x00\x00\x00\x00", fakeRequest), always("\x82\x4d", fakeResponse))
	}},
	{"a download of responses and frames", false, func(s *script) {
		s.turns(1, always(fakeRequest), always("HTTP/1.1 200 OK\r\n\r\n"))
		for range 50 {
			s.respond(s.requested, s.hostileBody()...)
		}
	}},
	{"an upgrade", true, func(s *script) {
		s.turns(1, always("GET / HTTP/1.1\r\nUpgrade: tcp\r\n\r\n"), always("HTTP/1.1 101 Switching Protocols\r\n"+dateLine+"\r\n\r\n")).exchanges(9, dateLine)
	}},
	{"a tunnel with HTTP/1.1", true, func(s *script) {
		s.turns(1, always("CONNECT a:80 HTTP/1.1\r\n\r\n"), always("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")).exchanges(9, dateLine)
	}},
	{"a tunnel with HTTP/2", true, func(s *script) {
		s.turns(1, always("CONNECT a:80 HTTP/1.1\r\n\r\n"), always("HTTP/1.1 200 OK\r\n\r\n")).streams(20, 1)
	}},
	{"a pipeline", false, func(s *script) {
		s.turns(20, always(fakeRequest, fakeRequest, fakeRequest), always(fakeResponse, fakeResponse, fakeResponse))
	}},
	{"a pipeline into a body of responses", true, func(s *script) {
		s.turns(1, always(fakeRequest), always("HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n")).turns(9, always(fakeRequest), always(fakeResponse))
	}},
	{"signed responses", false, func(s *script) {
		s.turns(20, always(fakeRequest), always("HTTP/1.1 204 No Content\r\n"+dateLine+"\r\n", "Signature: a=:b:\r\n\r\n"))
	}},
	{"challenges", false, func(s *script) {
		s.turns(20, always(fakeRequest), always(strings.Replace(fakeResponse, "200", "401", 1)))
	}},
	{"two lengths", false, func(s *script) {
		s.turns(20, always(fakeRequest), always(strings.Replace(fakeResponse, "OK\r\n", "OK\r\nTransfer-Encoding: chunked\r\n", 1)))
	}},
	{"bare line feeds", false, func(s *script) { s.turns(20, always(fakeRequest), always(strings.ReplaceAll(fakeResponse, "\r", ""))) }},
}

func checkUntouched(t *testing.T, seed uint64, kind int) {
	random := randomOf(seed)
	s := newScript(random)
	untouchable[kind].make(s)
	w := newWire(random, s.talk)
	if untouchable[kind].fromStart {
		w.joinAt, w.trouble = 0, 0
	}
	w.run()
	wantDelivered(t, seed, w, joined(s.server), joined(s.client))
}

func TestOtherProtocolsPassByteForByte(t *testing.T) {
	for kind, talk := range untouchable {
		t.Run(talk.name, func(t *testing.T) {
			t.Parallel()
			for seed := range uint64(seeds / 5) {
				checkUntouched(t, seed, kind)
			}
		})
	}
}

func FuzzEditor(f *testing.F) {
	f.Add(uint64(seeds))
	f.Fuzz(func(t *testing.T, seed uint64) {
		checkHTTP1(t, seed)
		checkHTTP2(t, seed, false)
		checkHTTP2(t, seed, true)
		checkUntouched(t, seed, int(seed%uint64(len(untouchable))))
	})
}

// FuzzAnyBytes repeats any request and response. Whatever they are, an edit is one of the two that ask.
func FuzzAnyBytes(f *testing.F) {
	f.Add(fakeRequest, fakeResponse)
	f.Add("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n", "HTTP/1.0 304 x\r\n"+keepAliveLine+"\r\n\r\n")
	f.Add(frameOf(frameHeaders, endHeaders, 1, "a"), frameOf(frameHeaders, endHeaders, 1, "b"))
	f.Fuzz(func(t *testing.T, request, response string) {
		parsePacket([]byte(request))
		s := newScript(randomOf(0)).turns(4, always(request), always(response))
		w := newWire(s.random, s.talk)
		w.joinAt, w.trouble, w.mss = 0, 0, 1460
		w.run()
		want := joined(s.server)
		got, wanted := bytes.Split(w.client.in, []byte("\r\n")), bytes.Split(want, []byte("\r\n"))
		if len(w.client.in) != len(want) || len(got) != len(wanted) {
			t.Fatalf("the client has %q", w.client.in)
		}
		for i := range got {
			name, _, _ := strings.Cut(strings.ToLower(string(wanted[i])), ":")
			if !bytes.Equal(got[i], wanted[i]) && (strings.TrimRight(string(got[i]), " ") != closeLine || name != "date" && name != "connection") {
				t.Fatalf("%q became %q", wanted[i], got[i])
			}
		}
	})
}
