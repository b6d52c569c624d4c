package cli

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/fleet"
)

// RollPlan writes the nodes in their order, the risks, and the expected time.
func RollPlan(w io.Writer, p fleet.Progress) {
	f := frame{width: sheetWidth}
	if p.Resumed {
		f.line("", "This goes on with a roll that has stopped. --restart begins afresh.")
		f.gap()
	}
	f.members(p.Nodes, p.Nodes, 0)
	if len(p.Risks) > 0 {
		f.heading("Risks, from the plans of the first nodes:")
	}
	for _, risk := range p.Risks {
		f.line("- ", risk)
	}
	minutes := max((p.ExpectedSeconds+30)/60, 1)
	f.heading(fmt.Sprintf("%s to reboot, %d at a time, in about %s.", step.Count(p.Count(fleet.Pending), "node"), p.MaxOut, step.Count(minutes, "minute")))
	f.print(w)
}

// FollowRoll shows a roll after a change to one of its nodes.
func (s *Screen) FollowRoll(p fleet.Progress, changed fleet.Member) {
	if s.Size == nil {
		s.say(changed.Node, fmt.Sprintf("%s  %s  %s", changed.Node, changed.Phase, changed.Message))
		return
	}
	f, height := s.newFrame(math.MaxInt)
	// The table scrolls, so that the nodes that are out stay near its top.
	first := slices.IndexFunc(p.Nodes, func(m fleet.Member) bool { return m.Phase != fleet.Done && m.Phase != fleet.Skipped })
	if first < 0 {
		first = len(p.Nodes)
	}
	rows := max(height-3-p.MaxOut, 1)
	from := max(min(first-2, len(p.Nodes)-rows), 0)
	f.members(p.Nodes, p.Nodes[from:min(from+rows, len(p.Nodes))], 2)
	f.gap()
	f.line("", fmt.Sprintf("%d of %d done, %d out", p.Count(fleet.Done), len(p.Nodes)-p.Count(fleet.Skipped), p.Count(fleet.Draining, fleet.Rebooting, fleet.Recovering)))
	s.redraw(f, height)
}

func (f *frame) members(all, shown []fleet.Member, wraps int) {
	names, zones := len("NODE"), len("ZONE")
	// A domain that all names share, as on EKS, would crowd out what tells them apart.
	_, domain, _ := strings.Cut(all[0].Node, ".")
	if slices.ContainsFunc(all, func(m fleet.Member) bool { return !strings.HasSuffix(m.Node, "."+domain) }) {
		domain = ""
	}
	short := func(m fleet.Member) string { return strings.TrimSuffix(m.Node, "."+domain) }
	for _, m := range all {
		names, zones = max(names, utf8.RuneCountInString(short(m))), max(zones, utf8.RuneCountInString(m.Zone))
	}
	lead := func(node, zone, phase, took string) string {
		return fmt.Sprintf("%s  %s  %-10s %6s  ", column(node, min(names, 24)), column(zone, min(zones, 12)), phase, took)
	}
	f.put(bold, lead("NODE", "ZONE", "STATE", "TIME"), "DETAIL", 1)
	colours := map[fleet.Phase]colour{fleet.Pending: plain, fleet.Done: green, fleet.Skipped: faint, fleet.Stopped: red}
	for _, m := range shown {
		c, known := colours[m.Phase]
		if !known {
			c = yellow
		}
		took := ""
		if m.Seconds > 0 {
			took = wholeSpan(time.Duration(m.Seconds) * time.Second)
		}
		if m.ControlPlane && m.Phase == fleet.Pending {
			m.Message = "control plane, alone"
		}
		f.put(c, lead(short(m), cmp.Or(m.Zone, "-"), string(m.Phase), took), m.Message, wraps)
	}
}
