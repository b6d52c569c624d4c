package inhibit

import (
	"cmp"
	"time"

	"golang.org/x/sys/unix"
)

// instant is a reading of CLOCK_MONOTONIC. logind's timer runs on that clock, every process on
// the host shares it, and it does not jump with the wall clock.
type instant time.Duration

func now() instant {
	var ts unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &ts) // It fails only for an unknown clock.
	return instant(ts.Nano())
}

func (i instant) add(d time.Duration) instant { return i + instant(d) }
func (i instant) until() time.Duration        { return time.Duration(i - now()) }

// pace holds the package's intervals. Tests shorten them.
type pace struct {
	check  time.Duration // between the agent's looks while idle; also the longest back-off
	poll   time.Duration // between looks during a shutdown, as a cancellation sends no signal
	reload time.Duration // how long logind gets to show a new cap
	grace  time.Duration // how long the keeper waits beyond the drain's deadline
}

func (p pace) orDefault() pace {
	return cmp.Or(p, pace{check: 10 * time.Second, poll: 250 * time.Millisecond, reload: 3 * time.Second, grace: 3 * time.Second})
}
