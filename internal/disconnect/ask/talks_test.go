package ask

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strings"
)

const (
	dateLine      = "Date: Thu, 31 Dec 2026 07:14:05 GMT"
	keepAliveLine = "Connection: keep-alive"
	fakeRequest   = "GET /inner HTTP/1.1\r\nHost: inner\r\n\r\n"
	fakeResponse  = "HTTP/1.1 200 OK\r\n" + dateLine + "\r\nContent-Length: 2\r\n\r\nok"
)

// script builds a talk, and remembers where the server's may be edited.
type script struct {
	talk
	random *rand.Rand
	// requested and responded are the sizes of the two streams.
	requested, responded int
	// places are the offsets of spare header lines, or of frames that another may precede.
	places map[int]bool
}

func newScript(random *rand.Rand) *script { return &script{random: random, places: map[int]bool{}} }

func (s *script) request(after int, parts ...string) {
	for _, text := range parts {
		s.client, s.requested = append(s.client, write{[]byte(text), after}), s.requested+len(text)
	}
}

func (s *script) respond(after int, parts ...string) {
	for _, text := range parts {
		s.server, s.responded = append(s.server, write{[]byte(text), after}), s.responded+len(text)
	}
}

func (s *script) noise(most int) string {
	b := make([]byte, 1+s.random.IntN(most))
	for i := range b {
		b[i] = byte(s.random.Uint32())
	}
	return string(b)
}

// hostileBody has parts that look like messages of both protocols.
func (s *script) hostileBody() (parts []string) {
	for range 1 + s.random.IntN(4) {
		stream := 1 + 2*s.random.Uint32N(40)
		parts = append(parts, []string{fakeRequest, fakeResponse, frameOf(frameHeaders, endHeaders, stream, "\x88"), s.noise(2000)}[s.random.IntN(4)])
	}
	return parts
}

// framedBody returns the header that gives a body's length, and the body as it is sent.
func (s *script) framedBody() (header string, parts []string) {
	body := s.hostileBody()
	if s.random.IntN(2) == 0 {
		return fmt.Sprintf("content-LENGTH: %d\r\n", len(strings.Join(body, ""))), body
	}
	for _, chunk := range body {
		parts = append(parts, fmt.Sprintf("%X;x=y\r\n", len(chunk)), chunk, "\r\n")
	}
	return "Transfer-Encoding: chunked\r\n", append(parts, "0\r\n"+dateLine+"\r\n\r\n")
}

// exchanges adds plain HTTP/1.1. line is the header that may be replaced.
func (s *script) exchanges(count int, line string) *script {
	cookie := "Cookie: " + strings.Repeat("c", 1+s.random.IntN(300)) + "\r\n"
	for range count {
		header, body := s.framedBody()
		kind := s.random.IntN(6)
		switch kind {
		case 0:
			s.request(s.responded, "HEAD / HTTP/1.1\r\n\r\n")
		case 1:
			s.request(s.responded, "PUT / HTTP/1.1\r\nExpect: 100-continue\r\n"+header+"\r\n")
			s.respond(s.requested, "HTTP/1.1 100 Continue\r\n"+dateLine+"\r\n\r\n")
			s.request(s.responded, body...)
		case 2:
			s.request(s.responded, append([]string{"POST / HTTP/1.1\r\n" + cookie + header + "\r\n"}, body...)...)
		default:
			s.request(s.responded, "GET /"+strings.Repeat("p", s.random.IntN(300))+" HTTP/1.1\r\n\r\n")
		}
		head := "HTTP/1.1 200 OK\r\n"
		if line == keepAliveLine {
			head += dateLine + "\r\n"
		}
		s.places[s.responded+len(head)] = true
		header, body = s.framedBody()
		if s.respond(s.requested, head+line+"\r\nSet-"+cookie+header+"\r\n"); kind != 0 {
			s.respond(s.requested, body...)
		}
	}
	return s
}

func frameOf(kind, flags byte, stream uint32, payload string) string {
	header := binary.BigEndian.AppendUint32(nil, uint32(len(payload))<<8|uint32(kind))
	return string(binary.BigEndian.AppendUint32(append(header, flags), stream)) + payload
}

// streams adds HTTP/2, with up to so many requests under way at once.
func (s *script) streams(count, atOnce int) *script {
	ends := make([]int, atOnce)
	send := func(kind, flags byte, stream uint32, payload ...string) {
		s.places[s.responded] = kind != frameContinuation
		s.respond(s.requested, frameOf(kind, flags, stream, strings.Join(payload, ""))[:frameHeaderSize]+payload[0])
		s.respond(s.requested, payload[1:]...)
	}
	for i := range count {
		stream := uint32(2*i + 1)
		s.request(ends[i], frameOf(frameHeaders, endHeaders, stream, s.noise(60)), frameOf(frameData, 1, stream, s.noise(200)))
		if s.random.IntN(3) == 0 {
			send(frameHeaders, 0, stream, s.noise(60))
			send(frameContinuation, endHeaders, stream, s.noise(60))
		} else {
			send(frameHeaders, endHeaders, stream, s.noise(60))
		}
		send(frameData, 1, stream, s.hostileBody()...)
		send(frameWindow, 0, 0, "\x00\x00\x01\x00")
		ends = append(ends, s.responded)
	}
	return s
}

// turns adds exchanges of some other protocol.
func (s *script) turns(count int, request, response func() []string) *script {
	for range count {
		s.request(s.responded, request()...)
		s.respond(s.requested, response()...)
	}
	return s
}

func always(parts ...string) func() []string { return func() []string { return parts } }

func (s *script) prefixed(prefix string) func() []string {
	return func() []string { return append([]string{prefix + s.noise(8)}, s.hostileBody()...) }
}

// difference returns the first offset at which got is not want.
func difference(got, want []byte) (at int, differs bool) {
	for at < len(got) && at < len(want) && got[at] == want[at] {
		at++
	}
	return at, !bytes.HasPrefix(want, got)
}
