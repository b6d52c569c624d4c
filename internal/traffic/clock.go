package traffic

import "time"

const (
	// smallestStep is the least change of the time that could pass for a silence.
	smallestStep = time.Second
	// stepMisleadsFor is how long the table and the meter keep arrivals from before a change.
	stepMisleadsFor = 2 * time.Minute
)

// clockWatch notices when the system's time is set. The kernel stamps flows with that time, so a
// step forward makes the latest arrival look long ago, and every new one look like a stranger's.
type clockWatch struct {
	// setBy is wallGain.
	setBy          func(from, to time.Time) time.Duration
	last, lastStep time.Time
}

// wallGain is how much further the wall clock has gone than the monotonic one.
func wallGain(from, to time.Time) time.Duration { return to.Round(0).Sub(from.Round(0)) - to.Sub(from) }

// misleads reports whether the times in a reading taken now cannot be compared.
func (c *clockWatch) misleads() bool {
	now := time.Now()
	if !c.last.IsZero() && c.setBy(c.last, now).Abs() >= smallestStep {
		c.lastStep = now
	}
	c.last = now
	return !c.lastStep.IsZero() && now.Sub(c.lastStep) < stepMisleadsFor
}
