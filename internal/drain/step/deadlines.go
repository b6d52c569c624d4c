package step

import "time"

// Deadlines is the time that a drain has, planned backwards from its deadline.
type Deadlines struct {
	Start, Deadline time.Time
	// Forced means that the machine goes at the deadline whatever happens.
	Forced bool
	// Permanent means that it will not boot again.
	Permanent bool
	// Reboots means that it reboots if this requested drain is clean.
	Reboots bool
	// ShuttingDown means that the system's shutdown has begun.
	ShuttingDown bool
	// PowersOff means that it stays off until somebody starts it.
	PowersOff bool
	// Replaced means that another machine is being started in its place.
	Replaced bool
	// ExternalEvictor means that another tool is evicting the same pods.
	ExternalEvictor bool
	// ByOthers means that only such a tool's drain was noticed, so the agent moves no pod.
	ByOthers bool
	// Held means that a shutdown or a lifecycle hook waits for the drain, and the machine goes once that has ended.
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

// ComesBack reports whether the machine goes down, and will boot again.
func (d Deadlines) ComesBack() bool { return (d.Forced || d.Reboots) && !d.Permanent }

// SameKind reports whether both would make the same plan for a pod.
func (d Deadlines) SameKind(other Deadlines) bool {
	return d.Forced == other.Forced && d.Permanent == other.Permanent && d.Tainted == other.Tainted && d.Alone == other.Alone && d.Reboots == other.Reboots && d.ByOthers == other.ByOthers
}

func (d Deadlines) total() time.Duration { return d.Deadline.Sub(d.Start) }

// afterTurn is what the wait for a turn has left.
func (d Deadlines) afterTurn() Deadlines {
	if d.TurnAt.After(d.Start) && d.TurnAt.Before(d.Deadline) {
		d.Start = d.TurnAt
	}
	return d
}

// CloseBy ends all waiting. What is left is for closing flows and reporting.
func (d Deadlines) CloseBy() time.Time {
	return d.Deadline.Add(-min(3*time.Second, d.total()/10))
}

// StopBy is when a pod must get SIGTERM to have its grace period. A long grace period is cut to
// a third of the drain, or it would leave no time to take the pod out of its balancers first.
func (d Deadlines) StopBy(grace time.Duration) time.Time {
	return d.CloseBy().Add(-min(grace+time.Second, d.afterTurn().total()/3))
}

// PeerBy ends the wait for a replacement pod or a healthy peer, and leaves the larger share of the
// time for the balancers to stop sending.
func (d Deadlines) PeerBy() time.Time {
	d = d.afterTurn()
	return d.Start.Add(max(d.total()*2/5, d.total()-5*time.Minute))
}

// TurnBy ends a forced drain's wait for other nodes. What it leaves is enough for the slowest
// balancer to stop sending, so a drain that is short to begin with does not wait at all.
func (d Deadlines) TurnBy() time.Time {
	return d.Deadline.Add(-max(150*time.Second, min(d.total()*2/3, 10*time.Minute)))
}

// Passed reports whether the moment has come.
func Passed(moment time.Time) bool { return !time.Now().Before(moment) }
