package journal

import "time"

// Moment is a time in a drain, on the clock that Uptime reads.
type Moment struct {
	Boot   string        `json:"boot"`
	Uptime time.Duration `json:"uptime"`
}

// Mark returns the moment of this drain at an uptime. Without a drain it is zero.
func (d *Drain) Mark(uptime time.Duration) Moment {
	if d == nil {
		return Moment{}
	}
	return Moment{Boot: d.Boot, Uptime: uptime}
}

// Holds reports whether the moment is of this drain, and not of an earlier one or another boot.
func (d *Drain) Holds(m Moment) bool {
	return d != nil && m.Boot == d.Boot && m.Uptime >= d.Uptime-d.Saved.Sub(d.Started)
}
