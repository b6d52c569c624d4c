package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// density is how much a status shows. Each leaves out more than the last, for a shorter terminal.
type density struct {
	// rows limits each list, and wraps the lines of one row. Zero is no limit.
	rows, wraps int
	// foldSteps puts the steps that are done on one line, and those to come on another.
	foldSteps bool
}

var densities = []density{{}, {8, 3, false}, {8, 3, true}, {5, 2, true}, {3, 2, true}, {2, 2, true}, {2, 1, true}, {1, 1, true}}

// Headline says where a node stands, in a sentence that changes only when that does.
func Headline(s api.Status) string {
	var reasons []string
	for _, hold := range s.HeldBy {
		reasons = append(reasons, hold.Reason)
	}
	why := ""
	if len(reasons) > 0 {
		why = ", as " + strings.Join(reasons, " and ")
	}
	switch {
	case s.Off:
		return s.Node + " is off, going off or out of reach"
	case s.StillServing:
		return s.Node + " is still in its load balancers, as its drain ended as " + string(s.Outcome)
	case s.State == api.Draining:
		return s.Node + " is draining" + why
	case s.State == api.Returning:
		return s.Node + " is being put back in service"
	case s.State == api.Out && s.Outcome == api.Drained:
		return s.Node + " is drained" + why
	case s.State == api.Out && s.Outcome == api.Skipped:
		return s.Node + " is not drained, as its settings exempt it"
	case s.State == api.Out && s.Outcome == api.Failed:
		return s.Node + " is out of service, and its drain has failed"
	case s.State == api.Out:
		return s.Node + " is out of service, and its drain was " + string(s.Outcome)
	case s.Protection.Protected:
		return s.Node + " is in service, and protected: " + s.Protection.Message
	case s.Protection.Reason == api.ReasonUnknown:
		return s.Node + " is in service, and not known to be protected: " + s.Protection.Message
	}
	return s.Node + " is in service, and NOT protected: " + s.Protection.Message
}

func (f *frame) status(s api.Status, d density) {
	f.put(bold, "", Headline(s), 0)
	if s.Stale != "" {
		f.put(yellow, "Not live: ", s.Stale, 0)
	}
	switch {
	case s.Drain != nil:
		f.put(plain, "", fmt.Sprintf("%s so far, at most %s left", wholeSpan(s.Time.Sub(s.Drain.Started)), wholeSpan(s.Drain.Deadline.Sub(s.Time))), 0)
		f.gap()
		f.steps(s.Drain.Steps, s.Time, d)
		f.balancerRows(s.Progress, d)
		f.entranceRows(s.Progress, d)
		f.podRows(s.Progress, d)
		f.notes(s.Drain.Notes, d)
	case s.State == api.Out && s.Last != nil:
		f.put(plain, "", "The drain took "+span(s.Last.Took()), 0)
		f.gap()
		f.steps(s.Last.Steps, s.Last.Ended, d)
		f.notes(s.Last.Notes, d)
	case s.Message != "":
		f.put(plain, "", s.Message, 0)
	case s.Last != nil:
		f.put(plain, "Last drain: ", fmt.Sprintf("%s, as %s: %s", moment(s.Last.Started), s.Last.Reason, s.Last.Summary()), d.wraps)
	}
}

func moment(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }

func (f *frame) mark(state step.State) (string, colour) {
	marks := map[step.State][2]string{step.StateDone: {"+", "✓"}, step.StateWaiting: {">", "▸"}, step.StatePending: {".", "·"}}
	colours := map[step.State]colour{step.StateDone: green, step.StateWaiting: plain, step.StatePending: faint}
	mark, c := [2]string{"!", "✗"}, red
	if known, ok := marks[state]; ok {
		mark, c = known, colours[state]
	}
	if f.fancy {
		return mark[1], c
	}
	return mark[0], c
}

func (f *frame) steps(steps []api.Step, now time.Time, d density) {
	fold := func(state step.State) {
		var names []string
		for _, s := range steps {
			if s.State == state {
				names = append(names, s.Name)
			}
		}
		if mark, c := f.mark(state); d.foldSteps && len(names) > 0 {
			f.put(c, mark+" ", strings.Join(names, ", "), 1)
		}
	}
	fold(step.StateDone)
	for _, s := range steps {
		if d.foldSteps && (s.State == step.StateDone || s.State == step.StatePending) {
			continue
		}
		mark, c := f.mark(s.State)
		took := ""
		if !s.Started.IsZero() {
			took = span(cmp.Or(s.Ended, now).Sub(s.Started))
		}
		wraps := d.wraps
		if d.foldSteps && s.State == step.StateWaiting && (s.Name == "pods" || s.Name == "traffic") {
			wraps = 1 // the lists below say it again
		}
		f.put(c, fmt.Sprintf("%s %s %6s  ", mark, column(s.Name, 10), took), stepText(s), wraps)
	}
	fold(step.StatePending)
}

// stepText leaves out what the mark already says.
func stepText(s api.Step) string {
	if s.State == step.StateDone || s.State == step.StatePending {
		return s.Text
	}
	return s.Sentence()
}

// list writes a heading and as many rows as d allows. row gets the width of the names' column.
func list[T any](f *frame, heading string, all []T, more int, d density, name func(T) string, row func(item T, width int)) {
	if len(all) == 0 {
		return
	}
	shown := all[:min(len(all), cmp.Or(d.rows, len(all)))]
	if more += len(all) - len(shown); more > 0 {
		heading += fmt.Sprintf(" (%d of %d)", len(shown), len(shown)+more)
	}
	width := 0
	for _, item := range shown {
		width = max(width, utf8.RuneCountInString(name(item)))
	}
	if d.wraps != 1 {
		f.gap()
	}
	f.put(bold, "", heading, 1)
	for _, item := range shown {
		row(item, min(width, max(f.width*3/8, 8)))
	}
}

func (f *frame) rowMark(waiting bool) (string, colour) {
	if waiting {
		return f.mark(step.StateWaiting)
	}
	return f.mark(step.StateDone)
}

func (f *frame) balancerRows(p api.Progress, d density) {
	name := func(b api.BalancerProgress) string { return b.Name }
	list(f, "Balancers", p.Balancers, p.MoreBalancers, d, name, func(b api.BalancerProgress, width int) {
		mark, c := f.rowMark(b.Left < b.Targets)
		text := fmt.Sprintf("%d of %s removed, %d healthy elsewhere", b.Left, step.Count(b.Targets, "target"), b.HealthyElsewhere)
		if b.Stays || b.Error != "" {
			mark, c = f.mark(step.StateFailed)
			text = cmp.Or(b.Error, "the node stays in it") + "; " + text
		}
		f.put(c, mark+" "+column(b.Name, width)+"  ", text, d.wraps)
	})
}

func (f *frame) entranceRows(p api.Progress, d density) {
	name := func(e api.EntranceProgress) string { return e.Name }
	seconds := min(max(f.width-68, 5), 20)
	heading := fmt.Sprintf("Entrances: flows in use, their last %d s, and what is waited for", seconds)
	list(f, heading, p.Entrances, p.MoreEntrances, d, name, func(e api.EntranceProgress, width int) {
		mark, c := f.rowMark(e.Waiting != "")
		lead := fmt.Sprintf("%s %s %5d %s ", mark, column(e.Name, width), e.InUse, f.trend(e.Trend, seconds))
		f.put(c, lead, cmp.Or(e.Waiting, "drained"), d.wraps)
	})
}

// trend is scaled to its own peak, and only a second with no flow at all gets the lowest sign.
func (f *frame) trend(values []int, width int) string {
	levels := []rune("_.:-=+*#")
	if f.fancy {
		levels = []rune("▁▂▃▄▅▆▇█")
	}
	values = values[max(len(values)-width, 0):]
	line := []rune(strings.Repeat(" ", width-len(values)))
	for _, value := range values {
		level := 0
		if value > 0 {
			level = 1 + int(float64(value)/float64(slices.Max(values))*float64(len(levels)-2))
		}
		line = append(line, levels[level])
	}
	return string(line)
}

func (f *frame) podRows(p api.Progress, d density) {
	name := func(pod api.PodProgress) string { return pod.Namespace + "/" + pod.Name }
	list(f, "Pods", p.Pods, p.MorePods, d, name, func(pod api.PodProgress, width int) {
		mark, c := f.rowMark(pod.Waiting != "")
		text := "gone"
		if pod.Waiting != "" {
			text = "waiting for " + pod.Waiting
		}
		if pod.Method != "" {
			text = pod.Method + ": " + text
		}
		f.put(c, mark+" "+column(name(pod), width)+"  ", text, d.wraps)
	})
}

func (f *frame) notes(notes []string, d density) {
	list(f, "Notes", notes, 0, d, func(string) string { return "" }, func(note string, _ int) { f.put(yellow, "- ", note, d.wraps) })
}
