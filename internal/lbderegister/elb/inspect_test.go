package elb

import (
	"strings"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/test/awsfake"
)

func TestAForkDoesNotHideAGroupFromTheDrain(t *testing.T) {
	scenario(t, func(w *world) {
		node := w.addNode("a")
		p := w.learned(node, time.Minute)
		w.expect(p.Find)
		w.addGroup(groupOptions{Name: "late"}, node.Target(80))
		stores := w.requests["store"]
		w.expect(p.Fork().FindNew, "late")
		w.expect(p.FindNew, "late")
		if w.requests["store"] != stores {
			t.Error("the shared record was written")
		}
	})
}

func TestAForkDoesNotWarnOfWhatWasMended(t *testing.T) {
	scenario(t, func(w *world) {
		node := w.addNode("a")
		cutting := w.cloud.AddClassic(awsfake.ClassicOptions{Name: "old"})
		cutting.Seed(node)
		w.settings.TargetGroups = []string{"mistyped"}
		p := w.learned(node, time.Minute)
		if got := w.expect(p.Fork().Find, "old")["old"].Warnings; len(got) != 1 {
			t.Errorf("want one warning, got %q", got)
		}
		if got := p.Misnamed(); len(got) != 1 || !strings.Contains(got[0], "mistyped") {
			t.Errorf("want only the mistyped name, got %q", got)
		}
		cutting.Delete()
		w.cloud.AddClassic(awsfake.ClassicOptions{Name: "old", Draining: true}).Seed(node)
		if got := w.expect(p.Fork().Find, "old")["old"].Warnings; len(got) != 0 {
			t.Errorf("still warned: %q", got)
		}
	})
}
