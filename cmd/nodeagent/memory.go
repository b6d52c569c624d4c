package main

import (
	"os"
	"runtime/debug"
)

// keepMemorySmall collects garbage twice as often as Go's default, unless GOGC is set.
// That takes over a megabyte off the idle agent.
func keepMemorySmall() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
}
