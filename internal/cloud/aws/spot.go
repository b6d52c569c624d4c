package aws

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nodeagent/nodeagent/internal/trigger"
)

const (
	// spotStaleAfter is when a machine that still runs has resumed, or was spared.
	spotStaleAfter = 5 * time.Minute
)

type spot struct{ booted time.Time }

func (s spot) judge(body []byte, now time.Time) (*trigger.Notice, error) {
	var action struct {
		Action string    `json:"action"`
		Time   time.Time `json:"time"`
	}
	if err := json.Unmarshal(body, &action); err != nil {
		return nil, err
	}
	if action.Action != "terminate" && action.Action != "stop" && action.Action != "hibernate" {
		return nil, fmt.Errorf("unknown action %.40q", action.Action)
	}
	if action.Time.IsZero() {
		return nil, errors.New("it has no time")
	}
	if s.booted.After(action.Time) || now.Sub(action.Time) > spotStaleAfter {
		return nil, nil
	}
	deadline := action.Time.Add(-margin)
	if !deadline.After(now) {
		// Hibernation gives no warning. A moment is enough to send the deregistrations.
		deadline = now.Add(margin)
	}
	return &trigger.Notice{
		Reason:    fmt.Sprintf("EC2 will %s this spot instance at %s", action.Action, stamp(action.Time)),
		Deadline:  deadline,
		Forced:    true,
		Permanent: action.Action == "terminate",
	}, nil
}

type rebalance struct{ undoAfter time.Duration }

func (r rebalance) judge(body []byte, now time.Time) (*trigger.Notice, error) {
	var advice struct {
		NoticeTime time.Time `json:"noticeTime"`
	}
	if err := json.Unmarshal(body, &advice); err != nil {
		return nil, err
	}
	if advice.NoticeTime.IsZero() {
		return nil, errors.New("it has no noticeTime")
	}
	if now.Sub(advice.NoticeTime) >= r.undoAfter {
		return nil, nil
	}
	return &trigger.Notice{Reason: "EC2 recommended at " + stamp(advice.NoticeTime) + " to leave this spot instance"}, nil
}
