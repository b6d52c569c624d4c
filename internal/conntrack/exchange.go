package conntrack

import "time"

const (
	// burst is the longest pause within one request or one answer.
	burst = 5 * time.Millisecond
	// disused is the silence after which a pool is taken to prefer its other connections.
	disused = time.Second
	// exchangesOfProof is how many plain exchanges show that a connection is a pooled one.
	exchangesOfProof = 2
)

// exchanges follows one TCP flow closely enough to know whose turn it is.
type exchanges struct {
	flow
	turn    turn
	movedAt time.Time
	// timely means that movedAt is close to when the payload really moved.
	timely    bool
	completed int
	// irregular flows stream or multiplex: an answer does not show that nothing is outstanding.
	irregular bool
}

// observe takes in a new reading of the flow. late means that the readings were interrupted.
func (x *exchanges) observe(fresh *flow, now time.Time, late bool) {
	client := counter{fresh.sent.packets - x.sent.packets, fresh.sent.bytes - x.sent.bytes}.asIPv4(fresh)
	server := counter{fresh.received.packets - x.received.packets, fresh.received.bytes - x.received.bytes}.asIPv4(fresh)
	x.flow = *fresh
	request, answer := !client.bare(), !server.bare()
	if !request && !answer {
		x.timely = x.timely && !late
		return
	}
	paused := now.Sub(x.movedAt) > burst
	x.movedAt, x.timely = now, !late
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

// betweenRequests picks the moments at which a new request is least likely: just after an answer,
// as most pools use their connections in turn, or once the flow has fallen out of use.
func (x *exchanges) betweenRequests(now time.Time) bool {
	silence := now.Sub(x.movedAt)
	return !x.irregular && x.completed >= exchangesOfProof && x.turn == answered && (x.timely && silence > burst || silence > disused)
}
