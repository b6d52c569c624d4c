package pods

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// The annotations by which a pod's owner steers its move.
const (
	ReplaceFirstAnnotation  = "nodeagent/replace-first"
	LeaveServicesAnnotation = "nodeagent/leave-services"
	StreamGraceAnnotation   = "nodeagent/stream-grace"
	AwaitMembersAnnotation  = "nodeagent/await-members"
	ClosePooledAnnotation   = "nodeagent/close-pooled"
	StickyIdleAnnotation    = "nodeagent/sticky-idle"
	StickyLimitAnnotation   = "nodeagent/sticky-limit"
)

const longestAnnotatedWait = 48 * time.Hour

func (mv *move) boolAnnotation(key string, fallback bool) bool {
	return annotation(mv, key, fallback, `"true" or "false"`, strconv.ParseBool)
}

func (mv *move) durationAnnotation(key string, fallback time.Duration) time.Duration {
	return annotation(mv, key, fallback, "a duration of up to 48h, such as 90s or 10m", func(text string) (time.Duration, error) {
		value, err := time.ParseDuration(text)
		if err == nil && (value < 0 || value > longestAnnotatedWait) {
			err = strconv.ErrRange
		}
		return value, err
	})
}

// annotation gives the fallback for a bad value, and says so once in an Event on the pod.
func annotation[T bool | time.Duration](mv *move, key string, fallback T, expected string, parse func(string) (T, error)) T {
	text, set := mv.pod.Annotations[key]
	if !set {
		return fallback
	}
	value, err := parse(strings.ToLower(strings.TrimSpace(text)))
	if err == nil {
		return value
	}
	if !mv.warned[key] {
		if mv.warned == nil {
			mv.warned = map[string]bool{}
		}
		mv.warned[key] = true
		message := fmt.Sprintf("ignoring the annotation %s=%.40q and using %v: write %s", key, text, fallback, expected)
		mv.Warn(mv.pod, "BadAnnotation", message)
		mv.Notes.Add(mv.name + ": " + message)
	}
	return fallback
}
