package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

func stateWord(s api.Status) string {
	switch {
	case s.Off:
		return "off"
	case s.StillServing:
		return "serving"
	}
	return cmp.Or(string(s.Outcome), string(s.State))
}

func allIsWell(p api.Protection) bool {
	return p.Protected && p.Reason != api.ReasonLastGoodSettings
}

func needsAttention(s api.Status) bool {
	return !allIsWell(s.Protection) || s.State != api.InService || s.KeepsTurn
}

// remark says what a node waits for, or why it is not protected.
func remark(s api.Status) string {
	if s.StillServing {
		s.Message = "it is still in its load balancers, as its drain ended " + s.Message
	}
	if s.KeepsTurn {
		s.Message = strings.TrimSuffix("it keeps a turn until it is back or released; "+s.Message, "; ")
	}
	switch {
	case allIsWell(s.Protection):
		return s.Message
	case s.Message == "":
		return s.Protection.Message
	}
	return s.Protection.Message + "; " + s.Message
}

func protectedWord(s api.Status) string {
	if s.Protection.Protected {
		return "yes"
	}
	if s.Protection.Reason == api.ReasonUnknown {
		return "unknown"
	}
	return "no"
}

// cluster lists the nodes that need attention first. Without wraps, each is one line however long.
func (f *frame) cluster(nodes []api.Status, wraps int) {
	width, protected, draining := len("NODE"), 0, 0
	var first, rest []api.Status
	for _, s := range nodes {
		width = max(width, utf8.RuneCountInString(s.Node))
		if s.Protection.Protected {
			protected++
		}
		if s.State == api.Draining {
			draining++
		}
		if needsAttention(s) {
			first = append(first, s)
		} else {
			rest = append(rest, s)
		}
	}
	const columns = "%-*s  %-9s  %-10s  "
	heading := fmt.Sprintf(columns, width, "NODE", "PROTECTED", "STATE")
	// A cloud's long names leave no room for a third of a sentence beside them.
	beside := f.width-len(heading) >= 40
	f.put(bold, heading, map[bool]string{true: "DETAIL"}[beside], 1)
	for _, s := range slices.Concat(first, rest) {
		c, lead := plain, fmt.Sprintf(columns, width, s.Node, protectedWord(s), stateWord(s))
		if needsAttention(s) {
			c = yellow
		}
		if beside || remark(s) == "" {
			f.put(c, lead, remark(s), wraps)
		} else {
			f.put(c, lead, "", 1)
			f.put(plain, "    ", remark(s), wraps)
		}
	}
	f.gap()
	f.put(plain, "", fmt.Sprintf("%d of %s protected, %d draining", protected, step.Count(len(nodes), "node"), draining), 0)
}
