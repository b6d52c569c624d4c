package conntrack

import "time"

const (
	// burst is the longest pause within one request or one answer.
	burst = 5 * time.Millisecond
	// exchangesOfProof is how many plain exchanges show that a connection is a pooled one.
	exchangesOfProof = 2
)

// exchanges follows one TCP flow closely enough to know whose turn it is.
type exchanges struct {
	flow
	turn      turn
	movedAt   time.Time
	completed int
	// irregular flows stream or multiplex: an answer does not show that nothing is outstanding.
	irregular bool
}

// observe takes in a new reading of the flow.
func (x *exchanges) observe(fresh *flow, now time.Time) {
	client := counter{fresh.sent.packets - x.sent.packets, fresh.sent.bytes - x.sent.bytes}.asIPv4(fresh)
	server := counter{fresh.received.packets - x.received.packets, fresh.received.bytes - x.received.bytes}.asIPv4(fresh)
	x.flow = *fresh
	request, answer := !client.bare(), !server.bare()
	if !request && !answer {
		return
	}
	paused := now.Sub(x.movedAt) > burst
	x.movedAt = now
	switch {
	case request && answer:
		// The answer came last only if it was the server's one packet and acknowledged everything.
		if x.turn == asked || server.packets != 1 || fresh.tcpFlags&tcpFlagUnacked != 0 {
			x.turn = unknownTurn
			return
		}
		x.turn = answered
		x.completed++
	case request:
		x.irregular = x.irregular || x.turn == asked && paused
		x.turn = asked
	case x.turn == asked:
		x.turn = answered
		x.completed++
	default:
		x.irregular = x.irregular || x.turn == answered && paused
		x.turn = answered
	}
}

func (x *exchanges) betweenRequests(now time.Time) bool {
	return !x.irregular && x.completed >= exchangesOfProof && x.turn == answered && now.Sub(x.movedAt) > burst
}
