package inhibit

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	day = 24 * time.Hour
	// forever stands for systemd's "infinity", and leaves room to add to it.
	forever = 3650 * day
)

var (
	spanPart  = regexp.MustCompile(`^\+?(\d+(?:\.\d+)?|\.\d+)\s*([a-zA-Zµμ]*)\s*`)
	spanUnits = map[time.Duration][]string{
		time.Microsecond:       {"us", "usec", "µs", "μs"},
		time.Millisecond:       {"ms", "msec"},
		time.Second:            {"", "s", "sec", "second", "seconds"},
		time.Minute:            {"m", "min", "minute", "minutes"},
		time.Hour:              {"h", "hr", "hour", "hours"},
		day:                    {"d", "day", "days"},
		7 * day:                {"w", "week", "weeks"},
		2629800 * time.Second:  {"M", "month", "months"},
		31557600 * time.Second: {"y", "year", "years"},
	}
)

// parseSpan reads a time span as systemd.time(7) defines it, such as "90" or "1min 30s".
func parseSpan(text string) (time.Duration, bool) {
	if text == "infinity" {
		return forever, true
	}
	var total float64
	for rest := text; rest != ""; {
		part := spanPart.FindStringSubmatch(rest)
		if part == nil {
			return 0, false
		}
		number, err := strconv.ParseFloat(part[1], 64)
		unit := spanUnit(part[2])
		if err != nil || unit == 0 {
			return 0, false
		}
		total += number * float64(unit)
		rest = strings.TrimPrefix(rest, part[0])
	}
	return time.Duration(min(total, float64(forever))), text != ""
}

func spanUnit(name string) time.Duration {
	for unit, names := range spanUnits {
		if slices.Contains(names, name) {
			return unit
		}
	}
	return 0
}

// formatSpan rounds up, so that a value written back is never lower.
func formatSpan(d time.Duration) string {
	if d >= forever {
		return "infinity"
	}
	return fmt.Sprintf("%ds", (d+time.Second-1)/time.Second)
}

func fromMicros(micros uint64) time.Duration {
	return time.Duration(min(micros, uint64(forever/time.Microsecond))) * time.Microsecond
}
