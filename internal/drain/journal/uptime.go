package journal

import (
	"time"

	"golang.org/x/sys/unix"
)

// Uptime is the clock that setting the time leaves alone, and that every process of a boot shares.
func Uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // it fails only for an unknown clock
	return time.Duration(now.Nano())
}
