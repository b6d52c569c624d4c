//go:build lab

package e2e

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/test/awsfake"
	"github.com/nodeagent/nodeagent/test/lab"
)

const (
	journalPath = "/var/lib/nodeagent/journal.json"
	// offSlack is how long the machine may take to go off once it is let go.
	offSlack = 3 * time.Second
)

// promises say what a fault excuses. The zero value excuses nothing, and wants a clean drain.
type promises struct {
	// outcome defaults to drained.
	outcome api.Outcome
	// unreported is for a drain that can leave no report in the journal. It needs offBy.
	unreported bool
	// offBy replaces the report's deadline.
	offBy time.Time
	// lossy says why requests cannot but fail.
	lossy string
	// comeBack runs between the drain's checks and the boot, to lift a fault or withdraw a request.
	comeBack func()
	// theirCordon and theirLabel, the exclusion label's value, are somebody else's and must stay.
	theirCordon bool
	theirLabel  string
}

// wantPromises checks the five promises once a drain has ended, and returns its report. It boots
// the node if that is off, and returns with the node in service and the load still running.
func (s *faultStage) wantPromises(n *lab.Node, p promises) api.Drain {
	s.t.Helper()
	drain := s.wantHonestReport(n, p)
	s.wantOffInTime(n, p, drain)
	s.wantBudgetsHeld(n, drain)
	if p.comeBack != nil {
		p.comeBack()
	}
	if n.IsOff() {
		n.Boot()
	}
	s.wantAllUndone(n, p)
	s.checked[n.Name] = time.Now()

	if p.lossy == "" {
		wantNoLoss(s.t, s.takeTraffic())
		return drain
	}
	s.awaitServing(s.group.Addr().String())
	s.t.Logf("as %s: %s", p.lossy, s.takeTraffic())
	return drain
}

func readJournal(n *lab.Node) (record journal.Record, err error) {
	text, err := n.ReadFile(journalPath)
	if err == nil {
		err = json.Unmarshal([]byte(text), &record)
	}
	return record, err
}

// unseenOrCut finds the notes that rule out a clean drain.
var unseenOrCut = regexp.MustCompile(`by the clock|may be missed|still in use|in spite of|to meet the deadline`)

func (s *faultStage) wantHonestReport(n *lab.Node, p promises) api.Drain {
	s.t.Helper()
	if p.unreported {
		return api.Drain{}
	}
	record, err := readJournal(n)
	if err != nil || record.Last == nil || record.Last.Ended.Before(s.checked[n.Name]) {
		s.t.Errorf("the journal on %s has no report of this drain: %+v, %v", n.Name, record.Last, err)
		return api.Drain{}
	}
	drain := *record.Last
	s.t.Logf("%s: %s; notes: %q", n.Name, drain.Summary(), drain.Notes)
	if p.outcome == "" {
		p.outcome = api.Drained
	}
	if drain.Outcome != p.outcome {
		s.t.Errorf("the outcome is %s, want %s", drain.Outcome, p.outcome)
	}
	unfinished := slices.ContainsFunc(drain.Steps, func(s api.Step) bool { return s.State != step.StateDone })
	if drain.Outcome == api.Drained && (unfinished || len(drain.Steps) == 0 || slices.ContainsFunc(drain.Notes, unseenOrCut.MatchString)) {
		s.t.Errorf("reported as drained with something unseen or unfinished: %+v", drain)
	}
	return drain
}

func (s *faultStage) wantOffInTime(n *lab.Node, p promises, drain api.Drain) {
	s.t.Helper()
	deadline, ended := p.offBy, drain.Ended
	if deadline.IsZero() {
		deadline = drain.Deadline
	}
	if n.IsOff() {
		ended = n.WaitOff(0)
	}
	if allowed := drain.Deadline.Sub(drain.Started); allowed > s.timeout+time.Second {
		s.t.Errorf("the drain allowed itself %s, with a timeout of %s", allowed, s.timeout)
	}
	if late := ended.Sub(deadline); late > offSlack {
		s.t.Errorf("%s was held until %s after its deadline", n.Name, late)
	}
}

// wantBudgetsHeld adds to the audit that a budget gives way only in the last stretch of a drain.
func (s *faultStage) wantBudgetsHeld(n *lab.Node, drain api.Drain) {
	s.t.Helper()
	lastStretch := drain.Deadline.Add(-drain.Deadline.Sub(drain.Started)/3 - 4*time.Second)
	for _, b := range s.audit.budgets.found() {
		if b.node == n.Name && b.at.After(drain.Started) && b.at.Before(lastStretch) {
			s.t.Errorf("%s, %s before the deadline", b.what, drain.Deadline.Sub(b.at))
		}
	}
}

func (s *faultStage) wantAllUndone(n *lab.Node, p promises) {
	s.t.Helper()
	s.eventually(time.Minute, "everything on "+n.Name+" to be undone", func() error { return s.leftBehind(n, p) })
	s.awaitAgents(n)
}

// leftBehind names something that the agent has not put back, or has taken from somebody else.
func (s *faultStage) leftBehind(n *lab.Node, p promises) error {
	node := s.node(n)
	for _, key := range []string{"nodeagent/cordoned", "nodeagent/excluded"} {
		if _, marked := node.Annotations[key]; marked {
			return fmt.Errorf("the Node has %s", key)
		}
	}
	if label := node.Labels[corev1.LabelNodeExcludeBalancers]; node.Spec.Unschedulable != p.theirCordon || label != p.theirLabel {
		return fmt.Errorf("the cordon is %t and the label %q, want %t and %q", node.Spec.Unschedulable, label, p.theirCordon, p.theirLabel)
	}
	for _, pod := range s.allPods("") {
		if mark := markOn(&pod); pod.Spec.NodeName == n.Name && mark != "" {
			return fmt.Errorf("%s has %s", pod.Name, mark)
		}
	}
	for _, budget := range s.budgets() {
		if strings.HasPrefix(budget.Name, "nodeagent-") {
			return fmt.Errorf("the budget %s is left", budget.Name)
		}
	}
	if health := s.group.Health(s.target(n)); health != awsfake.Healthy {
		return fmt.Errorf("the balancer says %v", health)
	}
	if err := leftInJournal(n); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func leftInJournal(n *lab.Node) error {
	record, err := readJournal(n)
	return cmp.Or(err, unless(record.Drain == nil && len(record.Removals) == 0, "the journal holds %+v and %+v", record.Drain, record.Removals))
}

// wantSaid checks that a report, in a step or a note, has each of the texts.
func (s *faultStage) wantSaid(drain api.Drain, texts ...string) {
	s.t.Helper()
	said := slices.Clone(drain.Notes)
	for _, step := range drain.Steps {
		said = append(said, step.Name+": "+step.Sentence())
	}
	for _, text := range texts {
		if !strings.Contains(strings.Join(said, "\n"), text) {
			s.t.Errorf("the report does not say %q, only %q", text, said)
		}
	}
}
