package metrics

import (
	"fmt"
	"os"
	"runtime"
	"syscall"
	"time"
)

var started = time.Now()

// process writes the usual metrics of a Go process, under their usual names.
func (p *page) process() {
	p.gauge("go_goroutines", "Goroutines that exist.")
	p.sample(float64(runtime.NumGoroutine()))

	p.gauge("process_start_time_seconds", "When the agent started.")
	p.sample(timestamp(started))

	p.counter("process_cpu_seconds_total", "User and system time that the agent has used.")
	var usage syscall.Rusage
	if syscall.Getrusage(syscall.RUSAGE_SELF, &usage) == nil {
		p.sample(time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds())
	}

	p.gauge("process_open_fds", "File descriptors that are open.")
	if open, err := os.ReadDir("/proc/self/fd"); err == nil {
		p.sample(float64(len(open) - 1)) // one was the directory's own
	}

	p.gauge("process_resident_memory_bytes", "Resident memory.")
	var total, resident int
	pages, _ := os.ReadFile("/proc/self/statm")
	if _, err := fmt.Sscan(string(pages), &total, &resident); err == nil {
		p.sample(float64(resident * os.Getpagesize()))
	}
}
