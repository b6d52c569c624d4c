//go:build lab

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/nodeagent/nodeagent/test/prometheus"
)

// Prometheus is fetched before the lab starts, as the lab's network has no way out.
func init() {
	if os.Getenv("NODEAGENT_LAB_STAGE") == "" && os.Getenv("NODEAGENT_DEMO") == "" && os.Geteuid() == 0 {
		_, _ = prometheus.Install("prometheus") // the test that needs it says what went wrong
	}
}

// monitor is a Prometheus with the shipped rules, which scrapes every node.
type monitor struct {
	*stage
	began time.Time
}

func (s *stage) startMonitor() monitor {
	var targets []string
	for _, n := range s.Nodes() {
		targets = append(targets, n.IP+":10287")
	}
	prometheus.Start(s.t, "../../deploy/monitoring/alerts.yaml", targets...)
	return monitor{s, time.Now()}
}

func wantValue(expression string, want float64) error {
	got, err := prometheus.Query(expression, time.Now())
	if err != nil {
		return err
	}
	return unless(len(got) == 1 && got[0].Value == want, "got %v", got)
}

func (m monitor) await(expression string, want float64) {
	m.t.Helper()
	m.eventually(patience, fmt.Sprint(expression, " to be ", want), func() error { return wantValue(expression, want) })
}

func (m monitor) labelValues(metric, label string) (values []string) {
	m.t.Helper()
	all, err := prometheus.Query(metric, time.Now())
	if err != nil {
		m.t.Error(err)
	}
	for _, series := range all {
		values = append(values, series.Labels[label])
	}
	return values
}

var legendLabel = regexp.MustCompile(`{{(\w+)}}`)

// checkDashboard runs every query, which must have data now or in the midst of a drain.
// want has the values that some panels must show now, by title.
func (m monitor) checkDashboard(inDrain time.Time, want map[string]float64) {
	m.t.Helper()
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	if err := json.Unmarshal([]byte(m.readFile("../../deploy/monitoring/dashboard.json")), &dashboard); err != nil {
		m.t.Fatal(err)
	}
	grafana := strings.NewReplacer("$__range", "10m", "$__rate_interval", "15s", "${__from:date:seconds}", fmt.Sprint(m.began.Unix()))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			expression := grafana.Replace(target.Expr)
			got, err := prometheus.Query(expression, time.Now())
			if err == nil && len(got) == 0 {
				got, err = prometheus.Query(expression, inDrain)
			}
			m.t.Logf("%s: %v", panel.Title, got)
			if err != nil || len(got) == 0 {
				m.t.Errorf("the panel %q has no data (%v)", panel.Title, err)
			}
			for _, label := range legendLabel.FindAllStringSubmatch(target.LegendFormat, -1) {
				if len(got) > 0 && got[0].Labels[label[1]] == "" {
					m.t.Errorf("the panel %q has no label %s for its legend", panel.Title, label[1])
				}
			}
			if value, ok := want[panel.Title]; ok {
				if err := wantValue(expression, value); err != nil {
					m.t.Errorf("want %v in the panel %q: %v", value, panel.Title, err)
				}
			}
		}
		delete(want, panel.Title)
	}
	if len(want) > 0 {
		m.t.Errorf("the dashboard lacks the panels %v", want)
	}
}
