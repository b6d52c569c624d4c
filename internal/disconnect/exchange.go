package disconnect

import (
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/netfilter"
)

const (
	// burst is the longest pause within one request or one answer.
	burst = 5 * time.Millisecond
	// blindAfter is a gap between two readings in which a stream or an overlap could go unseen.
	blindAfter = 10 * burst
	// disused is the silence after which a pool is taken to prefer its other connections.
	disused = time.Second
	// firstFlight is about what a server sends before it waits for an acknowledgement.
	firstFlight = 12 << 10
	// exchangesOfProof is how many plain exchanges show that a connection is a pooled one.
	exchangesOfProof = 2
	// segmentHeaders are those of IPv4 and TCP, with the timestamp option.
	segmentHeaders = netfilter.IPv4Header + netfilter.TCPHeader + 12
)

// turn says which end of a flow sent payload last.
type turn uint8

const (
	unknownTurn turn = iota
	asked
	answered
)

// exchanges follows one TCP flow closely enough to know whose turn it is.
type exchanges struct {
	conntrack.Flow
	turn    turn
	movedAt time.Time
	// blur is how long before movedAt the payload may really have moved.
	blur time.Duration
	// completed counts the answers that a new request has shown to be whole.
	completed int
	// size is that of the latest answer so far, and smallest that of any whole one.
	size, smallest int64
	// lulls are the latest waits from an answer to the next request, newest first.
	lulls [5]time.Duration
	// pause is the longest that any answer has made between its parts.
	pause time.Duration
	// irregular flows stream or multiplex: an answer does not show that nothing is outstanding.
	irregular bool
}

// observe takes in a new reading of the flow. gap is the time since the last.
func (x *exchanges) observe(fresh *conntrack.Flow, now time.Time, gap time.Duration) {
	client, server := fresh.MovedSince(&x.Flow)
	x.Flow = *fresh
	request, answer := !client.Bare(), !server.Bare()
	if !request && !answer {
		return
	}
	silence := now.Sub(x.movedAt)
	paused := silence > burst
	if request && x.turn == answered {
		copy(x.lulls[1:], x.lulls[:])
		x.lulls[0] = silence
	}
	x.movedAt, x.blur = now, gap
	if request {
		x.noteWholeAnswer()
	}
	if answer {
		x.size += int64(server.Bytes) - int64(server.Packets)*segmentHeaders
	}
	switch {
	case request && answer:
		// The answer came last only if it was the server's one packet and acknowledged everything.
		if x.turn == asked || server.Packets != 1 || fresh.TCPFlags&conntrack.TCPFlagUnacked != 0 {
			x.turn = unknownTurn
			return
		}
		x.turn = answered
	case request:
		x.irregular = x.irregular || x.turn == asked && paused
		x.turn = asked
	default:
		if x.turn == answered {
			x.irregular, x.pause = x.irregular || paused, max(x.pause, silence)
		}
		x.turn = answered
	}
}

// forgetProof is for payload that moved while nobody was looking.
func (x *exchanges) forgetProof() { x.turn, x.completed, x.size = unknownTurn, 0, 0 }

func (x *exchanges) noteWholeAnswer() {
	if x.turn == answered && x.size != 0 {
		if x.completed++; x.completed == 1 || x.size < x.smallest {
			x.smallest = x.size
		}
	}
	x.size = 0
}

// betweenRequests picks the moments at which a new request is least likely: just after an answer,
// as most pools use their connections in turn, or once it is overdue. In a hurry, it takes the
// answer to have come when it was seen.
func (x *exchanges) betweenRequests(now time.Time, hurry bool) bool {
	// An answer smaller than any before may be headers whose body is yet to come.
	if x.irregular || x.completed < exchangesOfProof || x.turn != answered || x.size < x.smallest {
		return false
	}
	silence, lull := now.Sub(x.movedAt), x.usualLull()
	if silence > max(2*lull, lull+burst) {
		return x.size <= firstFlight || silence > disused
	}
	latest := silence + x.blur
	if hurry {
		latest = silence
	}
	// The news of a close takes a moment to reach the client.
	return silence > min(burst, max(lull/10, 2*x.pause)) && latest < min(lull/2, lull-burst) && (x.size <= firstFlight || silence > disused)
}

// usualLull is the median, or zero if none was seen.
func (x *exchanges) usualLull() time.Duration {
	lulls := x.lulls
	slices.Sort(lulls[:])
	unseen, _ := slices.BinarySearch(lulls[:], 1)
	return lulls[(unseen+len(lulls)-1)/2]
}
