//go:build lab

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/test/awsfake"
	"github.com/nodeagent/nodeagent/test/load"
)

// interrupt returns once the stand-in has cut the power. The control does not sit out the warning.
func (a *account) interrupt(number int, warning time.Duration) {
	if a.stage.control {
		warning = time.Second
	}
	a.instance(number).Interrupt("terminate", warning)
	a.stage.Node(number).WaitOff(warning + patience)
	time.Sleep(aftermath)
}

// A budget that never yields holds another app until it has just the time to stop.
func TestSpotFitsItsNotice(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		aws, group := s.webOnAWS("")
		s.deploy(app{name: "stubborn", on: []int{1}})
		s.budget("never", "stubborn", "minAvailable: 5")
		traffic := s.startLoad(load.Options{Addr: group.Addr().String()})
		aws.interrupt(1, 45*time.Second)
		s.wantLog(s.Node(1), "trigger=spot", "in spite of the budget never", "outcome=incomplete")
		aws.wantNoDenials()
		return traffic.Stop()
	})
}

func TestSpotWithDeregistrationDenied(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		const action = "elasticloadbalancing:DeregisterTargets"
		aws, group := s.webOnAWS("")
		aws.followLabel(group, 3*time.Second)
		aws.Deny(action)
		traffic := s.startLoad(load.Options{Addr: group.Addr().String()})
		// The notice is as long as the real one, but the power goes as soon as the agent is done.
		aws.instance(1).Interrupt("terminate", 2*time.Minute)
		if !s.control {
			s.awaitLog(s.Node(1), wholeDrain, "the drain has ended")
		}
		s.Node(1).CutPower()
		time.Sleep(aftermath)
		s.wantLog(s.Node(1), "going on by the label and the connection table", action, group.ARN, "done: 1 entrance drained")
		if said := strings.Count(s.agentLog(s.Node(1)), "going on by the label"); !s.control && said != 1 {
			s.t.Errorf("the denial was reported %d times", said)
		}
		return traffic.Stop()
	})
}

// Neither notice takes the machine away here, so there is no control: nothing would be lost.
func TestSpotRebalanceAndCancelledEventAreUndone(t *testing.T) {
	s := &stage{t: t}
	aws, group := s.webOnAWS("aws: {rebalance: {enabled: true}}")
	traffic := s.startLoad(load.Options{Addr: group.Addr().String()})
	n, instance := s.Node(1), aws.instance(1)
	wantBack := func() {
		aws.awaitHealth(group, instance.Target(webPort), awsfake.Healthy)
		s.awaitNoMarks(n)
		s.awaitReady("web", 2)
	}

	// The stream keeps the drain from ending before the cancellation has been read.
	stream, err := load.Stream(n.IP + ":30080")
	if err != nil {
		t.Fatal(err)
	}
	defer stream.Close()
	event := instance.Schedule(awsfake.ScheduledEvent{NotBefore: time.Now().Add(5 * time.Minute)})
	aws.awaitHealth(group, instance.Target(webPort), awsfake.Draining)
	instance.CancelEvent(event)
	s.awaitLog(n, patience, "outcome=cancelled")
	stream.Close()
	wantBack()

	instance.RecommendRebalance()
	aws.awaitHealth(group, instance.Target(webPort), awsfake.Draining)
	s.awaitLog(n, wholeDrain, drainedCleanly)
	instance.AgeRebalance(config.Default().AWS.Rebalance.UndoAfter)
	wantBack()
	s.wantLog(n, "trigger=scheduled-event", "trigger=rebalance")
	aws.wantNoDenials()
	wantNoLoss(t, traffic.Stop())
}
