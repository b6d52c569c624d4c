package cli

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// Plan prints what a drain would do.
func Plan(w io.Writer, p api.Plan) {
	f := frame{width: sheetWidth}
	defer f.print(w)
	if p.Skipped != "" {
		f.line("", p.Node+" would not be drained, as "+p.Skipped+".")
		return
	}
	f.line("", "A drain of "+p.Node+" "+p.Duration()+".")
	if p.Slowest != "" {
		f.line("", "The longest wait is for "+p.Slowest+".")
	}
	f.heading("Node")
	f.line("  ", map[bool]string{true: "cordoned", false: "not cordoned"}[p.Cordon]+", and "+
		map[bool]string{true: "labelled", false: "not labelled"}[p.Label]+" as excluded from load balancers")
	f.balancers(p)
	f.entrances(p)
	f.pods(p)
	f.heading("Risks")
	risks := p.AllRisks()
	for _, risk := range risks {
		f.line("  - ", risk)
	}
	if len(risks) == 0 && !p.Shortened {
		f.line("  ", "none found")
	}
	if p.Shortened {
		f.heading("The plan was too long to send, so some of its texts, risks or balancers are cut.")
	}
}

func (f *frame) balancers(p api.Plan) {
	f.heading("Balancers")
	for _, b := range p.Balancers {
		var facts []string
		for _, port := range b.Ports {
			facts = append(facts, fmt.Sprint("port ", port))
		}
		if b.Pods > 0 {
			facts = append(facts, step.Count(b.Pods, "pod"))
		}
		facts = append(facts, fmt.Sprint(b.HealthyElsewhere, " healthy elsewhere"))
		if b.Stays {
			facts = append(facts, "the node stays in it")
		} else {
			facts = append(facts, fmt.Sprint("may send for ", time.Duration(b.SettleSeconds)*time.Second, " after a removal"))
		}
		f.line("  - ", fmt.Sprintf("%s (%s): %s", b.Name, b.Provider, strings.Join(facts, ", ")))
	}
	if len(p.Balancers) == 0 {
		f.line("  ", "none that the agent can speak to")
	}
}

func (f *frame) entrances(p api.Plan) {
	f.heading("Entrances")
	const row = "  %7s %7s %6s %9s  "
	if len(p.Entrances) == 0 {
		f.line("  ", "none")
		return
	}
	f.line(fmt.Sprintf(row, "NEW/S", "IN USE", "IDLE", "QUIET FOR"), "NAME")
	for _, e := range p.Entrances {
		quiet := time.Duration(e.QuietSeconds) * time.Second
		f.line(fmt.Sprintf(row, strconv.FormatFloat(e.PerSecond, 'f', -1, 64), strconv.Itoa(e.InUse), strconv.Itoa(e.Idle), quiet), e.Name)
		if e.StoppedBy != "" {
			f.line("      ", "stopped by "+e.StoppedBy)
		}
	}
	if p.MoreEntrances > 0 {
		f.line("  ", fmt.Sprintf("and %d more, none of them busier", p.MoreEntrances))
	}
}

func (f *frame) pods(p api.Plan) {
	f.heading("Pods, in order")
	for _, pod := range p.Pods {
		order, text := "-", pod.Key()
		if pod.Order > 0 {
			order = strconv.Itoa(pod.Order)
		}
		if pod.After != "" {
			text += ", after " + pod.After
		}
		if pod.Why != "" {
			text += ", as " + pod.Why
		}
		f.line(fmt.Sprintf("  %2s  %-13.13s  ", order, pod.Method), text)
	}
	if len(p.Pods) == 0 {
		f.line("  ", "none")
	}
}
