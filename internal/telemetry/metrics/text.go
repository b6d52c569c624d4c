// Package metrics writes the agent's state in Prometheus's text format.
// client_golang would cost every node several MB of memory.
package metrics

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// ContentType is that of a page.
const ContentType = "text/plain; version=0.0.4; charset=utf-8"

// page is the answer to one scrape. A sample belongs to the family that was begun last.
type page struct {
	bytes.Buffer
	family string
}

func (p *page) gauge(name, help string)   { p.begin(name, "gauge", help) }
func (p *page) counter(name, help string) { p.begin(name, "counter", help) }

func (p *page) begin(name, kind, help string) {
	p.family = name
	fmt.Fprintf(p, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, kind)
}

type label struct{ name, value string }

var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

func (p *page) sample(value float64, labels ...label) {
	p.WriteString(p.family)
	separator := "{"
	for _, l := range labels {
		fmt.Fprintf(p, `%s%s="%s"`, separator, l.name, escaper.Replace(strings.ToValidUTF8(l.value, "?")))
		separator = ","
	}
	if len(labels) > 0 {
		p.WriteByte('}')
	}
	fmt.Fprintf(p, " %s\n", strconv.FormatFloat(value, 'f', -1, 64))
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

func timestamp(t time.Time) float64 {
	if t.IsZero() {
		return 0
	}
	return float64(t.UnixMilli()) / 1000
}
