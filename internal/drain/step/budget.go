package step

import "time"

// Budget is the time that a drain has, planned backwards from its deadline.
type Budget struct {
	Start, Deadline time.Time
	// Forced means that the machine goes at the deadline whatever happens.
	Forced bool
	// ForGood means that it will not boot again.
	ForGood bool
	// Replaced means that another machine is being started in its place.
	Replaced bool
	// Contested means that another tool is evicting the same pods.
	Contested bool
	// Held means that it goes as soon as the drain has ended.
	Held bool
	// Tainted means that another tool's taint asked for the drain, and nothing else did.
	Tainted bool
	// Tentative means that the tool has yet to add the capacity, and may still give up.
	Tentative bool
	// Alone means that no other node can run the pods.
	Alone bool
	// EntrancesDrained means that the wait for the node's own traffic has ended.
	EntrancesDrained bool
	// DrainedAt is when an earlier drain ended cleanly, if nothing has been undone since.
	DrainedAt time.Time
	// TurnAt is when the wait for a turn ended, if there was one.
	TurnAt time.Time
}

// SameKind reports whether both would make the same plan for a pod.
func (b Budget) SameKind(other Budget) bool {
	return b.Forced == other.Forced && b.ForGood == other.ForGood && b.Tainted == other.Tainted && b.Alone == other.Alone
}

func (b Budget) total() time.Duration { return b.Deadline.Sub(b.Start) }

// afterTurn is what the wait for a turn has left.
func (b Budget) afterTurn() Budget {
	if b.TurnAt.After(b.Start) && b.TurnAt.Before(b.Deadline) {
		b.Start = b.TurnAt
	}
	return b
}

// CloseBy ends all waiting. What is left is for closing flows and reporting.
func (b Budget) CloseBy() time.Time {
	return b.Deadline.Add(-min(3*time.Second, b.total()/10))
}

// StopBy is when a pod must get SIGTERM to have its grace period. A long grace period is cut to
// a third of the drain, or it would leave no time to take the pod out of its balancers first.
func (b Budget) StopBy(grace time.Duration) time.Time {
	return b.CloseBy().Add(-min(grace+time.Second, b.afterTurn().total()/3))
}

// PeerBy ends the wait for a replacement pod or a healthy peer, and leaves the larger share of the
// time for the balancers to stop sending.
func (b Budget) PeerBy() time.Time {
	b = b.afterTurn()
	return b.Start.Add(max(b.total()*2/5, b.total()-5*time.Minute))
}

// TurnBy ends a forced drain's wait for other nodes. What it leaves is enough for the slowest
// balancer to stop sending, so a drain that is short to begin with does not wait at all.
func (b Budget) TurnBy() time.Time {
	return b.Deadline.Add(-max(150*time.Second, min(b.total()*2/3, 10*time.Minute)))
}

// Passed reports whether the moment has come.
func Passed(moment time.Time) bool { return !time.Now().Before(moment) }
