package journal

import (
	"time"

	"golang.org/x/sys/unix"
)

// Uptime is the clock that setting the time leaves alone, and that every process of a boot shares.
func Uptime() time.Duration {
	var now unix.Timespec
	if unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) != nil {
		return 0
	}
	return time.Duration(now.Nano())
}
