package lbderegister

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

func TestAControllersRemovalIsSeenWhileTheAgentsOwnHangs(t *testing.T) {
	withMembers(t, "the node", pair(), func(r *rig) {
		r.fault("Remove", errHang)
		r.wantAnswer(r.leave(5*time.Second, capacity), step.StateWaiting, "web to confirm")
		r.edit(0, func(m *Member) { m.State = Leaving })
		r.wantAnswer(r.leave(10*time.Second, capacity), step.StateDone, "left web")
		r.wantAnswer(r.restore(0, false), step.StateDone, "")
	})
	withMembers(t, "with ever fewer readings", pair(), func(r *rig) {
		r.fault("Remove", errHang)
		r.leave(4*time.Minute, capacity)
		r.change(func(b *balancer) { r.want(len(b.calls) < 15, "no flood of calls") })
	})
}

func TestAShortDrainWaitsLessForACloudThatHangs(t *testing.T) {
	withMembers(t, "a preemption", pair(), func(r *rig) {
		r.deadlines.Deadline = r.deadlines.Start.Add(25 * time.Second)
		r.fault("Find", errHang)
		r.wantAnswer(r.check(4*time.Second, capacity), step.StateWaiting, "to be found")
		r.wantAnswer(r.check(time.Second, capacity), step.StateDone, "")
		reach := r.Reach(webPod)
		r.want(!reach.Searching && reach.Unsure && r.noted("were not found within 5s"), "the pods let go on, and that said")
	})
}

func TestARemovalThatTheDiskDidNotTakeIsNamed(t *testing.T) {
	dir := t.TempDir()
	if err := os.Mkdir(filepath.Join(dir, ".journal.json.next"), 0o700); err != nil {
		t.Fatal(err)
	}
	withMembers(t, "and still made", pair(), func(r *rig) {
		r.journal = journal.Open(dir, slog.New(slog.DiscardHandler))
		r.restart()
		r.wantAnswer(r.leave(time.Minute, capacity), step.StateDone, "left web")
		r.want(r.noted("register it in web again"), "a note")
	})
}

func TestARestartedAgentKnowsWhenTheNodeWasRemoved(t *testing.T) {
	const downFor = 30 * time.Second
	for name, c := range map[string]struct {
		meanwhile            func(r *rig)
		groupAgo, labeledAgo time.Duration
	}{
		"in the same drain":  {func(*rig) {}, downFor, downFor},
		"not in a later one": {meanwhile: func(r *rig) { r.beginDrain("boot") }},
		"not after a reboot": {meanwhile: func(r *rig) {
			r.journal.Update(func(record *journal.Record) { record.Drain = &journal.Drain{Boot: "next", Uptime: time.Second} })
		}},
		"not if it was registered again": {func(r *rig) { r.edit(0, func(m *Member) { m.State = Healthy }) }, 0, downFor},
	} {
		withMembers(t, name, pair(), func(r *rig) {
			r.beginDrain("boot")
			r.leave(time.Minute, capacity)
			time.Sleep(downFor)
			c.meanwhile(r)
			for range 2 {
				r.restart()
				r.leave(time.Minute, capacity)
				byGroup, _, _ := r.removalAt(80)
				byLabel, _, _ := r.removalAt(81)
				if (time.Since(byGroup)-c.groupAgo).Abs() > 5*time.Second || (time.Since(byLabel)-c.labeledAgo).Abs() > 5*time.Second || r.recorded() != 1 {
					r.t.Errorf("removed %s ago and labelled %s ago, with %d in the journal", time.Since(byGroup), time.Since(byLabel), r.recorded())
				}
			}
		})
	}
}

func (r *rig) beginDrain(boot string) {
	r.journal.Update(func(record *journal.Record) {
		record.Drain = &journal.Drain{Boot: boot, Started: time.Now(), Saved: time.Now(), Uptime: r.uptime()}
	})
}
