//go:build lab

package e2e

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/trigger"
	"github.com/nodeagent/nodeagent/test/load"
)

// A stream that never ends makes the drain last until whichever deadline it has.
func TestFaultTwoTriggersAtOnce(t *testing.T) {
	s := startFaultStage(t, faultOptions{web: app{on: []int{2}}, settings: onTaint})
	n := s.Node(1)
	stream, err := load.Stream(n.IP + ":30080")
	if err != nil {
		t.Fatal(err)
	}
	defer stream.Close()

	const warning, margin = 30 * time.Second, 5 * time.Second
	withdraw := s.requestDrain(n)
	offBy := time.Now().Add(warning - margin)
	s.aws.instance(1).Interrupt("stop", warning)
	n.Poweroff()
	s.awaitOff(n)
	log := s.agentLog(n)
	if drains, joined := strings.Count(log, `msg="draining the node"`), strings.Count(log, "another trigger joins the drain"); drains != 1 || joined != 2 {
		t.Errorf("want one drain that two triggers join, got %d and %d", drains, joined)
	}
	drain := s.wantPromises(n, promises{outcome: api.Incomplete, offBy: offBy, comeBack: func() {
		s.aws.instance(1).Boot()
		withdraw()
	}})
	if drain.Trigger != trigger.Spot || drain.Deadline.Sub(offBy).Abs() > 2*time.Second {
		t.Errorf("the deadline is %s, by %s: want the spot notice's, %s", drain.Deadline, drain.Trigger, offBy)
	}
	s.wantSaid(drain, "cut 1 connection still in use at the deadline")
}

var journalTime = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+Z`)

// The nodes share the machine's clock, so it is never set. To an agent that restarts, a journal
// whose times are all an hour early is the same as a clock that has been put forward by an hour.
func TestFaultClockSetBetweenTwoAgents(t *testing.T) {
	s := startFaultStage(t, roomToAct)
	for i, shift := range []time.Duration{-time.Hour, time.Hour} {
		n := s.Node(i + 1)
		pid := agentPID(n)
		n.Poweroff()
		s.awaitLog(n, time.Minute, "started a replacement")
		n.Run("sh", "-c", "kill -STOP "+pid)
		record, err := readJournal(n)
		if err != nil || record.Drain == nil || len(record.Drain.Notices) != 1 {
			t.Fatalf("the journal has no running drain: %v", err)
		}
		deadline := record.Drain.Notices[0].Deadline
		n.WriteFile(journalPath, journalTime.ReplaceAllStringFunc(n.Run("cat", journalPath), func(text string) string {
			moment, err := time.Parse(time.RFC3339Nano, text)
			if err != nil {
				t.Fatal(err)
			}
			return moment.Add(shift).Format(time.RFC3339Nano)
		}))
		n.Run("sh", "-c", "kill -KILL "+pid)
		s.awaitOff(n)
		s.wantLog(n, "resuming the drain from the journal")
		if drain := s.wantPromises(n, promises{}); drain.Deadline.Sub(deadline).Abs() > 2*time.Second {
			t.Errorf("with the journal shifted by %s, the deadline moved by %s", shift, drain.Deadline.Sub(deadline))
		}
	}
}
