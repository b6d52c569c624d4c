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
	var s sheet
	defer s.print(w)
	if p.Skipped != "" {
		s.put("", p.Node+" would not be drained, as "+p.Skipped+".")
		return
	}
	s.put("", "A drain of "+p.Node+" "+p.Duration()+".")
	if p.Slowest != "" {
		s.put("", "The longest wait is for "+p.Slowest+".")
	}
	s.heading("Node")
	s.put("  ", map[bool]string{true: "cordoned", false: "not cordoned"}[p.Cordon]+", and "+
		map[bool]string{true: "labelled", false: "not labelled"}[p.Label]+" as excluded from load balancers")
	s.balancers(p)
	s.entrances(p)
	s.pods(p)
	s.heading("Risks")
	risks := p.AllRisks()
	for _, risk := range risks {
		s.put("  - ", risk)
	}
	if len(risks) == 0 && !p.Shortened {
		s.put("  ", "none found")
	}
	if p.Shortened {
		s.heading("The plan was too long to send, so some of its texts, risks or balancers are cut.")
	}
}

func (s *sheet) balancers(p api.Plan) {
	s.heading("Balancers")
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
		s.put("  - ", fmt.Sprintf("%s (%s): %s", b.Name, b.Provider, strings.Join(facts, ", ")))
	}
	if len(p.Balancers) == 0 {
		s.put("  ", "none that the agent can speak to")
	}
}

func (s *sheet) entrances(p api.Plan) {
	s.heading("Entrances")
	const row = "  %7s %7s %6s %9s  "
	if len(p.Entrances) == 0 {
		s.put("  ", "none")
		return
	}
	s.put(fmt.Sprintf(row, "NEW/S", "IN USE", "IDLE", "QUIET FOR"), "NAME")
	for _, e := range p.Entrances {
		quiet := time.Duration(e.QuietSeconds) * time.Second
		s.put(fmt.Sprintf(row, strconv.FormatFloat(e.PerSecond, 'f', -1, 64), strconv.Itoa(e.InUse), strconv.Itoa(e.Idle), quiet), e.Name)
	}
	if p.MoreEntrances > 0 {
		s.put("  ", fmt.Sprintf("and %d more, none of them busier", p.MoreEntrances))
	}
}

func (s *sheet) pods(p api.Plan) {
	s.heading("Pods, in order")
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
		s.put(fmt.Sprintf("  %2s  %-13.13s  ", order, pod.Method), text)
	}
	if len(p.Pods) == 0 {
		s.put("  ", "none")
	}
}
