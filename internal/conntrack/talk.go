package conntrack

import (
	"slices"
	"time"
)

const (
	// ongoingAfter is longer than a pool's slow requests, which end by themselves.
	ongoingAfter = 5 * time.Second
	// doubtFor bounds the wait for an answer to what may have been no request.
	doubtFor = 15 * time.Minute
	// consultAfter is the silence after which the server's socket is asked who spoke last.
	consultAfter = 2 * time.Second
	// A poll comes no sooner than pollGap after the last, and sends its request within pollTakes.
	pollGap, pollTakes = 8 * time.Second, 3 * time.Second
	// scrapeGap is pollGap at a port that is for metrics alone, which some scrape every second.
	scrapeGap = 600 * time.Millisecond
)

// talk is what the two ends of a TCP flow are about. Unlike a turn, which is asked when in doubt
// so that nothing is reset, it holds only what there is evidence for, as it can hold a drain.
type talk struct {
	// since is when the request or download began, woke when the last burst of requests did, and
	// paused when they last left a scrapeGap. All are seconds that wrap round.
	since        uint16
	woke, paused uint8
	signs        signs
}

type signs uint16

const (
	// unanswered means that the client sent payload last. That includes an upload.
	unanswered signs = 1 << iota
	// doubted means that this may have been no request, or that the server may be long gone.
	doubted
	// downloading means that the server alone has been sending, and backedUp that it has more to send.
	downloading
	backedUp
	// acknowledged means that the client's last payload was a control frame.
	acknowledged
	// consulted means that the server's socket has had its say since the last payload.
	consulted
	// frequent means that requests come faster than a poll's, and periodic that they come like a scrape's.
	frequent
	periodic
	// incessant means that they come faster than any scrape's.
	incessant
)

func (t *talk) is(s signs) bool { return t.signs&s != 0 }

func seconds(clock time.Duration) uint16 { return uint16(clock / time.Second) }

// firstTalk judges a flow that has been silent for so long at first sight. clock is the judge's.
func firstTalk(first turn, clock, silence time.Duration) talk {
	t := talk{since: seconds(clock - min(silence, time.Hour)), woke: uint8(seconds(clock - min(silence, time.Minute)))}
	if t.paused = t.woke; first == asked {
		t.signs = unanswered | doubted
	}
	return t
}

// hear follows the payload that moved between two readings, after so long a silence.
func (t *talk) hear(client, server Counter, clock, silence time.Duration) {
	request, answer := client.speaks(server), server.speaks(client)
	if request {
		t.pace(clock, silence)
	}
	was, now := t.signs, signs(0)
	switch {
	case !request && !answer:
		return
	case request && answer && client.isControlFrame() && server.isControlFrame():
		t.signs |= consulted // a ping and its echo change nothing
		return
	case answer && (!request || client.opensWindowFor(server)):
		now = downloading
	case request && !answer && client.isControlFrame() && was&unanswered == 0 && silence < time.Second:
		now = was & downloading
	case request && (!answer || server.opensWindowFor(client)):
		now = unanswered
	}
	if now&was == 0 {
		t.since = seconds(clock)
	}
	if request && now != unanswered && (client.isControlFrame() || now == downloading) {
		now |= acknowledged
	}
	t.signs = now | was&(frequent|periodic|incessant)
}

// pace notes when a request comes.
func (t *talk) pace(clock, silence time.Duration) {
	now := uint8(seconds(clock))
	if silence >= scrapeGap {
		t.paused, t.signs = now, t.signs&^incessant
	} else if time.Duration(now-t.paused)*time.Second >= pollTakes {
		t.signs |= incessant
	}
	switch {
	case silence >= pollGap:
		t.woke, t.signs = now, t.signs&^frequent
	case time.Duration(now-t.woke)*time.Second >= pollTakes:
		t.signs = t.signs&^periodic | frequent
	}
}

// consult takes in the server's own socket, which also knows what happened before the first reading.
func (t *talk) consult(s *serverSocket, clock, age time.Duration) {
	was := t.signs
	t.signs = was&^(unanswered|doubted|periodic) | consulted
	lead := s.sinceSent - s.sinceReceived
	switch {
	case s.unsent > 0:
		t.signs |= downloading | backedUp
	case s.segmentsIn == 0, was&acknowledged != 0:
	case s.segmentsOut == 0:
		t.signs |= unanswered
	case lead < 0 && s.unread == 0:
	case was&(unanswered|doubted) == unanswered, lead > 2*s.roundTrip+50*time.Millisecond:
		t.signs |= unanswered
	case lead > 0, s.unread > 0, was&downloading == 0 && s.seemsAsked():
		// An acknowledgement frame follows the server's data at once, but so does the next query.
		t.signs |= unanswered | doubted
	}
	if t.is(unanswered) && was&unanswered == 0 {
		t.since = seconds(clock - min(s.sinceReceived, time.Hour))
	}
	if !t.is(unanswered|backedUp) && s.isScraped(age) {
		t.signs |= periodic
	}
}

// waits reports whether the client is owed something, so that silence does not make the flow idle.
func (t *talk) waits(silence time.Duration) bool {
	return t.is(backedUp) || t.is(unanswered) && (!t.is(doubted) || silence < doubtFor)
}

// ongoing reports whether a flow in use has been in one request, upload or download for long.
func (t *talk) ongoing(clock, silence time.Duration) bool {
	lasted := time.Duration(seconds(clock)-t.since) * time.Second
	if t.waits(silence) {
		return lasted >= ongoingAfter
	}
	return t.is(downloading) && lasted-silence >= ongoingAfter
}

// speaks reports payload. Acknowledgements of a stream can carry options, which are no payload.
func (c Counter) speaks(other Counter) bool {
	return c.surelyPayload() || !c.Bare() && (other.Packets < 4 || !other.surelyPayload())
}

// The sizes of a WebSocket pong and of HTTP/2's SETTINGS acknowledgement, WINDOW_UPDATE and PING:
// plain, in TLS 1.3, and in TLS 1.2.
var controlFrames = []uint64{6, 9, 13, 17, 28, 31, 35, 39, 38, 42, 46}

// The same for one WINDOW_UPDATE, and for two in one record.
var windowUpdates = []uint64{13, 35, 48, 42, 55}

// payload takes the segments to have timestamps, unless they are too small for that.
func (c Counter) payload() uint64 {
	if c.Bytes >= c.Packets*stampedSegment {
		return c.Bytes - c.Packets*stampedSegment
	}
	return c.Bytes - min(c.Packets*plainSegment, c.Bytes)
}

func (c Counter) isControlFrame() bool { return slices.Contains(controlFrames, c.payload()) }

// opensWindowFor reports whether the payload looks like HTTP/2's flow control for the other end's stream.
func (c Counter) opensWindowFor(stream Counter) bool {
	size := c.payload()
	return size*100 <= stream.payload() && slices.ContainsFunc(windowUpdates, func(frame uint64) bool { return size%frame == 0 })
}
