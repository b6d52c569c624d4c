package awsfake

import (
	"cmp"
	"fmt"
	"time"
)

// Interrupt posts a spot notice and calls CutPower when it runs out, whatever a hook says.
// The action is "terminate", "stop" or "hibernate". AWS warns 2 minutes ahead, and not at all for hibernate.
// The posted time is rounded down to the second.
func (i *Instance) Interrupt(action string, warning time.Duration) {
	defer i.cloud.lock()()
	i.notices[SpotPath] = toJSON(map[string]string{"action": action, "time": time.Now().Add(warning).UTC().Format(time.RFC3339)})
	i.cutPowerAfter(warning)
}

// RecommendRebalance posts a rebalance recommendation. Nothing follows from it, and it stays until Boot.
func (i *Instance) RecommendRebalance() { i.AgeRebalance(0) }

// AgeRebalance dates the recommendation back, which to a reader is as if that much time had passed.
func (i *Instance) AgeRebalance(age time.Duration) {
	defer i.cloud.lock()()
	i.notices[RebalancePath] = toJSON(map[string]string{"noticeTime": time.Now().Add(-age).UTC().Format(time.RFC3339)})
}

// ScheduledEvent is planned maintenance.
type ScheduledEvent struct {
	ID        string // default: a new one; an existing one is rescheduled
	Code      string // default "instance-stop"
	State     string // default "active"
	NotBefore time.Time
	NotAfter  time.Time // left out if zero
}

// Schedule posts an event and returns its ID. The test carries it out, if it wants to, with Shutdown.
func (i *Instance) Schedule(e ScheduledEvent) (id string) {
	defer i.cloud.lock()()
	e.ID = cmp.Or(e.ID, fmt.Sprintf("instance-event-%017x", i.cloud.next()))
	e.Code, e.State = cmp.Or(e.Code, "instance-stop"), cmp.Or(e.State, "active")
	i.events = append(where(i.events, func(old ScheduledEvent) bool { return old.ID != e.ID }), e)
	return e.ID
}

// CancelEvent marks an event "canceled". It stays in the list.
func (i *Instance) CancelEvent(id string) { i.endEvent(id, "canceled") }

// CompleteEvent marks an event "completed". It stays in the list.
func (i *Instance) CompleteEvent(id string) { i.endEvent(id, "completed") }

func (i *Instance) endEvent(id, state string) {
	defer i.cloud.lock()()
	for n := range i.events {
		if i.events[n].ID == id {
			i.events[n].State = state
			return
		}
	}
	i.cloud.t.Errorf("awsfake: %s has no event %s", i.ID, id)
}

func (i *Instance) eventsDocument() string {
	const layout = "2 Jan 2006 15:04:05 GMT"
	events := []map[string]string{}
	for _, e := range i.events {
		event := map[string]string{
			"EventId": e.ID, "Code": e.Code, "State": e.State,
			"Description": "scheduled maintenance", "NotBefore": e.NotBefore.UTC().Format(layout),
		}
		if !e.NotAfter.IsZero() {
			event["NotAfter"] = e.NotAfter.UTC().Format(layout)
		}
		events = append(events, event)
	}
	return toJSON(events)
}
