package lbderegister

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/journal"
	"github.com/nodeagent/nodeagent/internal/step"
)

func TestAControllersRemovalIsSeenWhileTheAgentsOwnHangs(t *testing.T) {
	withMembers(t, "the node", pair(), func(r *rig) {
		r.fault("Remove", errHang)
		r.wantAnswer(r.leave(5*time.Second, outlook), step.StateWaiting, "web to confirm")
		r.edit(0, func(m *Member) { m.State = Leaving })
		r.wantAnswer(r.leave(10*time.Second, outlook), step.StateDone, "left web")
		r.wantAnswer(r.restore(0, false), step.StateDone, "")
	})
	withMembers(t, "with ever fewer readings", pair(), func(r *rig) {
		r.fault("Remove", errHang)
		r.leave(4*time.Minute, outlook)
		r.change(func(b *balancer) { r.want(len(b.calls) < 15, "no flood of calls") })
	})
}

func TestAShortDrainWaitsLessForACloudThatHangs(t *testing.T) {
	withMembers(t, "a preemption", pair(), func(r *rig) {
		r.budget.Deadline = r.budget.Start.Add(25 * time.Second)
		r.fault("Find", errHang)
		r.wantAnswer(r.check(4*time.Second, outlook), step.StateWaiting, "to be found")
		r.wantAnswer(r.check(time.Second, outlook), step.StateDone, "")
		reach := r.Reach(webPod)
		r.want(!reach.Searching && reach.Unsure && r.noted("were not found within 5s"), "the pods let go on, and that said")
	})
}

func TestARemovalThatTheDiskDidNotTakeIsNamed(t *testing.T) {
	dir := t.TempDir()
	if err := os.Mkdir(filepath.Join(dir, "journal.json.next"), 0o700); err != nil {
		t.Fatal(err)
	}
	withMembers(t, "and still made", pair(), func(r *rig) {
		r.journal = journal.Open(dir, slog.New(slog.DiscardHandler))
		r.restart()
		r.wantAnswer(r.leave(time.Minute, outlook), step.StateDone, "left web")
		r.want(r.noted("register it in web again"), "a note")
	})
}
