package pods

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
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

// readAnnotation gives the fallback for a bad value, and then says what is wrong.
func readAnnotation[T bool | time.Duration](pod *corev1.Pod, key string, fallback T, expected string, parse func(string) (T, error)) (value T, problem string) {
	text, set := pod.Annotations[key]
	if !set {
		return fallback, ""
	}
	value, err := parse(strings.ToLower(strings.TrimSpace(text)))
	if err != nil {
		return fallback, fmt.Sprintf("ignoring the annotation %s=%.40q and using %v: write %s", key, text, fallback, expected)
	}
	return value, ""
}

// DurationAnnotation gives the fallback for a bad value, and then the message of a BadAnnotation Event.
func DurationAnnotation(pod *corev1.Pod, key string, fallback time.Duration) (value time.Duration, problem string) {
	return readAnnotation(pod, key, fallback, "a duration of up to 48h, such as 90s or 10m", func(text string) (time.Duration, error) {
		value, err := time.ParseDuration(text)
		if err == nil && (value < 0 || value > longestAnnotatedWait) {
			err = strconv.ErrRange
		}
		return value, err
	})
}

func (mv *move) boolAnnotation(key string, fallback bool) bool {
	value, problem := readAnnotation(mv.pod, key, fallback, `"true" or "false"`, strconv.ParseBool)
	mv.warnOnce(key, problem)
	return value
}

func (mv *move) durationAnnotation(key string, fallback time.Duration) time.Duration {
	value, problem := DurationAnnotation(mv.pod, key, fallback)
	mv.warnOnce(key, problem)
	return value
}

func (mv *move) warnOnce(key, problem string) {
	if problem != "" && !slices.Contains(mv.warned, key) {
		mv.warned = append(mv.warned, key)
		mv.Warn(mv.pod, "BadAnnotation", problem)
		mv.Notes.Add(mv.name + ": " + problem)
	}
}
