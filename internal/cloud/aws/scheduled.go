package aws

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/nodeagent/nodeagent/internal/trigger"
)

const (
	eventTimeLayout = "2 Jan 2006 15:04:05 GMT"
	// assumedWindow stands in for a missing NotAfter.
	assumedWindow = 2 * time.Hour
	// overdueAfter is how long past its window an event is still expected.
	overdueAfter = 10 * time.Minute
)

var eventCode = regexp.MustCompile(`^[a-z-]{1,40}$`)

type rawEvent struct {
	Code, State, Description, NotBefore, NotAfter string
}

type event struct {
	code                string
	notBefore, notAfter time.Time
}

// parseEvents returns the events that are still to come, and an error if it had to skip one.
func parseEvents(body []byte) (events []event, err error) {
	var list []rawEvent
	if len(bytes.TrimSpace(body)) > 0 {
		if err := json.Unmarshal(body, &list); err != nil {
			return nil, err
		}
	}
	for _, raw := range list {
		if raw.over() {
			continue
		}
		if e, bad := raw.parse(); bad != nil {
			err = bad
		} else {
			events = append(events, e)
		}
	}
	return events, err
}

func (raw rawEvent) over() bool {
	state := strings.ToLower(raw.State)
	return state == "completed" || state == "canceled" || state == "cancelled" ||
		strings.HasPrefix(raw.Description, "[Completed]") || strings.HasPrefix(raw.Description, "[Canceled]")
}

func (raw rawEvent) parse() (event, error) {
	if !strings.EqualFold(raw.State, "active") || !eventCode.MatchString(raw.Code) {
		return event{}, fmt.Errorf("an event has the code %.40q and the state %.40q", raw.Code, raw.State)
	}
	notBefore, err := time.Parse(eventTimeLayout, raw.NotBefore)
	if err != nil {
		return event{}, fmt.Errorf("NotBefore is %.40q, which is not a time", raw.NotBefore)
	}
	notAfter, err := time.Parse(eventTimeLayout, raw.NotAfter)
	if err != nil || notAfter.Before(notBefore) {
		notAfter = notBefore.Add(assumedWindow)
	}
	return event{raw.Code, notBefore, notAfter}, nil
}

type schedule struct {
	leadTime time.Duration
	booted   time.Time
}

func (s schedule) judge(body []byte, now time.Time) (*trigger.Notice, error) {
	events, err := parseEvents(body)
	var next *event
	for _, e := range events {
		due := !now.Before(e.notBefore.Add(-s.leadTime))
		// AWS marks an event completed up to an hour after the reboot.
		past := s.booted.After(e.notBefore) || now.Sub(e.notAfter) > overdueAfter
		if due && !past && (next == nil || e.notBefore.Before(next.notBefore)) {
			next = &e
		}
	}
	if next == nil {
		return nil, err
	}
	// Even a retired instance is only stopped if it boots from EBS, so no event is Permanent.
	wanted := &trigger.Notice{Reason: fmt.Sprintf("EC2 has scheduled %s for %s", next.code, stamp(next.notBefore)), Forced: true}
	// Once the window is open there is no better deadline than the configured one.
	if deadline := next.notBefore.Add(-margin); deadline.After(now) {
		wanted.Deadline = deadline
	}
	return wanted, err
}
