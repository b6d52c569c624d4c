package conntrack

import (
	"net/netip"
	"time"
)

const (
	// youngFor is how long a new flow may take to send its first payload.
	youngFor = 2 * time.Second
	// oneShotFor is how long a datagram and its answer may turn out to begin more.
	oneShotFor = 3 * time.Second
	// lullAfter outlasts a delayed acknowledgement.
	lullAfter = 250 * time.Millisecond
	tick      = 10 * time.Millisecond
)

// Activity is what a flow is doing.
type Activity uint8

// The activities, from the least to the most.
const (
	over    Activity = iota
	stalled          // never became a connection
	// Idle flows have moved no payload for the Meter's idle time, or lead to a server that is gone.
	Idle
	// Young flows are too new to have carried payload.
	Young
	// InLull is a TCP flow between two requests: the readings saw a request and then its answer,
	// and no payload since. Where the order is in doubt, the flow is Busy.
	InLull
	// Busy is any other open flow.
	Busy
)

// verdict is what one flow is doing.
type verdict struct {
	activity Activity
	payload  bool // it carried some, at any time
	// These are of a flow in use, and are explained with talk and its signs.
	waits, doubted, ongoing, frequent, periodic, incessant bool
	// start and lastPayload are Unix nanoseconds, or zero if unknown.
	start, lastPayload int64
}

// judge decides what flows are doing, from what it remembers of them.
type judge struct {
	idleAfter time.Duration
	epoch     time.Time
	timeouts  timeouts
	gone      map[netip.Addr]bool
	records   records
	reading   uint8
	// serverOf, if set, finds the socket that answers a flow.
	serverOf func(*Flow) *serverSocket
}

func newJudge(idleAfter time.Duration) judge {
	return judge{idleAfter: idleAfter, epoch: time.Now()}
}

// verdict judges a flow, and brings its record up to date if asked to remember it.
func (j *judge) verdict(f *Flow, now time.Time, remember bool) verdict {
	wall := now.UnixNano()
	v := verdict{start: min(f.start, wall), payload: f.carriedPayload()}
	age := time.Duration(wall - v.start)
	switch {
	case !v.payload:
		v.activity = emptyActivity(f, age)
	case f.finished():
		if v.start == 0 {
			v.start = wall - int64(j.timeouts.silence(f))
		}
		v.lastPayload = v.start
	default:
		silence, turn, talk := j.follow(f, now, remember)
		silence = min(silence, age)
		v.lastPayload = wall - int64(silence)
		v.waits = f.state == tcpEstablished && talk.waits(silence)
		v.ongoing = (f.state == tcpEstablished || talk.is(downloading)) && talk.ongoing(now.Sub(j.epoch), silence)
		v.incessant = talk.is(incessant)
		v.doubted, v.frequent, v.periodic = talk.is(doubted), talk.is(frequent), talk.is(periodic)
		switch {
		case v.waits:
			v.activity = Busy
		case silence >= j.idleAfter, f.oneShot() && silence >= oneShotFor:
			v.activity = Idle
		case turn == answered && silence >= lullAfter && f.state == tcpEstablished:
			v.activity = InLull
		default:
			v.activity = Busy
		}
	}
	if v.activity > Idle && j.gone[f.Reply.Src.Addr()] {
		v.activity = Idle
	}
	return v
}

// emptyActivity judges a flow that has carried no payload.
func emptyActivity(f *Flow, age time.Duration) Activity {
	switch {
	case f.finished(), f.halfClosed():
		return over
	case f.PickedUp():
		return stalled
	case age < youngFor:
		return Young
	case f.connecting():
		return stalled
	}
	return Idle
}

// follow returns how long an open flow has certainly moved no payload. A flow that cannot be
// remembered has only its timer to show, so any packet keeps it in use.
func (j *judge) follow(f *Flow, now time.Time, remember bool) (time.Duration, turn, talk) {
	silence := j.timeouts.silence(f)
	// An offloaded flow has no timer, and its counters may stand still.
	if !f.HasCounters || !f.hasTimeout {
		return silence, unknownTurn, talk{}
	}
	key, check := identify(f)
	r := record{
		key: key, check: check, reading: j.reading,
		sentPackets: uint16(f.Sent.Packets), sentBytes: uint32(f.Sent.Bytes),
		receivedPackets: uint16(f.Received.Packets), receivedBytes: uint32(f.Received.Bytes),
	}
	// The order of a picked-up flow's ends is unknown, and with it who asks.
	takesTurns := f.Protocol == TCP && !f.PickedUp()
	clock := now.Sub(j.epoch)
	ticks := uint32(clock / tick)
	old := j.records.find(key, check)
	if old != nil {
		r.talk = old.talk
		sent := Counter{uint64(r.sentPackets - old.sentPackets), uint64(r.sentBytes - old.sentBytes)}.asIPv4(f)
		received := Counter{uint64(r.receivedPackets - old.receivedPackets), uint64(r.receivedBytes - old.receivedBytes)}.asIPv4(f)
		if sent == (Counter{}) && received == (Counter{}) || f.Protocol == TCP && onlyUpkeep(sent, received) {
			silence = max(silence, time.Duration(ticks-old.lastPayload)*tick)
			r.turn = old.turn.afterUpkeep(sent, received)
		} else if takesTurns {
			r.turn = old.turn.next(sent, received)
			r.talk.hear(sent, received, clock, time.Duration(ticks-old.lastPayload)*tick)
		}
	} else if takesTurns {
		r.turn = firstTurn(f)
		r.talk = firstTalk(r.turn, clock, silence)
	}
	if takesTurns && f.state == tcpEstablished && !r.talk.is(consulted) && silence >= min(consultAfter, j.idleAfter) && j.serverOf != nil {
		r.talk.signs |= consulted
		// A socket that has just moved payload is ahead of the entry, and the next reading will show that.
		if s := j.serverOf(f); s != nil && s.silence() >= silence/2 {
			r.talk.consult(s, clock, time.Duration(now.UnixNano()-f.start))
			silence = max(silence, min(s.silence(), 24*time.Hour))
		}
	}
	r.lastPayload = ticks - uint32(silence/tick)
	switch {
	case !remember:
	case old != nil:
		*old = r
	default:
		j.records.add(r)
	}
	return silence, r.turn, r.talk
}

// keep saves the record of a flow that this reading does not watch, as a later one may.
func (j *judge) keep(f *Flow) {
	if j.records.used == 0 || f.finished() {
		return
	}
	if r := j.records.find(identify(f)); r != nil {
		r.reading = j.reading
	}
}
