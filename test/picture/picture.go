// Package picture draws runs of the demo side by side, as an SVG.
package picture

import (
	"bytes"
	"fmt"
	"html"
	"math"
)

// Run is one power-off. Times are in seconds after the command.
type Run struct {
	Title        string
	Sent, Failed int
	Off          float64
	// From is the whole second at which the series start. They have a value for each second.
	From int
	// Succeeded and Lost count the clients' requests by when they started.
	Succeeded, Lost []float64
	// Arrivals and Open are of connections on the leaving node.
	Arrivals, Open []float64
}

// The colours are mid-tones, which show on a light page and on a dark one.
const (
	grey   = "#737b85"
	teal   = "#1a9c96"
	red    = "#e5484d"
	blue   = "#3b82f6"
	purple = "#9a6ae0"
)

const (
	width, left, right, gutter = 880.0, 156.0, 12.0, 36.0
	top, rowHeight, rowGap     = 84.0, 72.0, 22.0
	bottom                     = top + 3*rowHeight + 2*rowGap
)

type layer struct {
	colour string
	values []float64
}

// rows are the charts of one run, from the top. Each stacks its layers.
func (r Run) rows() [3][]layer {
	return [3][]layer{{{blue, r.Succeeded}, {red, r.Lost}}, {{teal, r.Arrivals}}, {{purple, r.Open}}}
}

var captions = [3][2]string{{"Clients' requests", "a second"}, {"New connections", "to the leaving node"}, {"Open connections", "on the leaving node"}}

type canvas struct {
	bytes.Buffer
	perSecond float64
	// ceilings are the values at the top of the rows.
	ceilings [3]float64
}

// Draw gives all runs the same scales.
func Draw(runs ...Run) []byte {
	var c canvas
	// A short run gets room for its title.
	shortest := 0
	for _, run := range runs {
		shortest = max(shortest, len(run.Succeeded)*2/5)
	}
	seconds, description := 0, ""
	for _, run := range runs {
		seconds += max(len(run.Succeeded), shortest)
		description += fmt.Sprintf("%s: %s. ", run.Title, run.summary())
		for i, layers := range run.rows() {
			c.ceilings[i] = max(c.ceilings[i], ceiling(layers))
		}
	}
	c.perSecond = (width - left - right - gutter*float64(len(runs)-1)) / float64(max(seconds, 1))

	fmt.Fprintf(&c, `<svg xmlns="http://www.w3.org/2000/svg" role="img" width="%[1]g" height="%[2]g" viewBox="0 0 %[1]g %[2]g"`+
		` font-family="Helvetica, Arial, sans-serif" font-size="12" fill="%s">`+"\n", width, bottom+46, grey)
	fmt.Fprintf(&c, "<title>A node is powered off under load</title>\n<desc>%s</desc>\n", html.EscapeString(description))
	for i, caption := range captions {
		y := rowTop(i)
		c.text(8, y+rowHeight/2-2, `font-weight="bold"`, caption[0])
		c.text(8, y+rowHeight/2+14, "", caption[1])
		c.text(left-6, y+4, `text-anchor="end"`, fmt.Sprint(c.ceilings[i]))
		c.text(left-6, y+rowHeight+4, `text-anchor="end"`, "0")
	}
	x := left
	for _, run := range runs {
		c.run(x, run)
		x += c.perSecond*float64(max(len(run.Succeeded), shortest)) + gutter
	}
	c.text(left, bottom+40, "", "Seconds after systemctl poweroff. Requests count by their start.")
	c.key(width-170, blue, "succeeded")
	c.key(width-70, red, "failed")
	c.WriteString("</svg>\n")
	return c.Bytes()
}

func (r Run) summary() string { return fmt.Sprintf("%d of %d requests failed", r.Failed, r.Sent) }

func rowTop(row int) float64 { return top + float64(row)*(rowHeight+rowGap) }

// ceiling rounds the highest stack up to a multiple of ten.
func ceiling(layers []layer) float64 {
	highest := 1.0
	for i := range layers[0].values {
		sum := 0.0
		for _, l := range layers {
			sum += l.values[i]
		}
		highest = max(highest, sum)
	}
	return 10 * math.Ceil(highest/10)
}

func (c *canvas) run(x float64, run Run) {
	at := func(second float64) float64 { return x + (second-float64(run.From))*c.perSecond }
	last := run.From + len(run.Succeeded)
	verdict := blue
	if run.Failed > 0 {
		verdict = red
	}
	c.text(x, 18, `font-size="16" font-weight="bold"`, run.Title)
	c.text(x, 38, `font-size="14" font-weight="bold" fill="`+verdict+`"`, run.summary())
	for i, layers := range run.rows() {
		c.bars(x, i, layers)
		c.line(x, rowTop(i), at(float64(last)), rowTop(i), `stroke-opacity=".3"`)
		c.line(x, rowTop(i)+rowHeight, at(float64(last)), rowTop(i)+rowHeight, "")
	}
	const labelWidth = 24
	for second := 0; second <= last; second += 5 * int(math.Ceil(labelWidth/(5*c.perSecond))) {
		c.text(at(float64(second)), bottom+17, `text-anchor="middle"`, fmt.Sprint(second))
	}
	for _, second := range []float64{0, run.Off} {
		c.line(at(second), top-24, at(second), bottom+4, `stroke-dasharray="4 3"`)
	}
	c.text(at(0)-5, top-12, `text-anchor="end"`, "poweroff")
	if off := fmt.Sprintf("off after %.1f s", run.Off); at(run.Off)-at(0) > 100 {
		c.text(at(run.Off)-5, top-12, `text-anchor="end"`, off)
	} else {
		c.text(at(run.Off)+5, top-12, "", off)
	}
}

func (c *canvas) bars(x float64, row int, layers []layer) {
	for i := range layers[0].values {
		y := rowTop(row) + rowHeight
		for _, l := range layers {
			if l.values[i] > 0 {
				height := max(l.values[i]/c.ceilings[row]*rowHeight, 1) // one failed request must show
				y -= height
				c.rect(x+float64(i)*c.perSecond+1, y, max(c.perSecond-2, 1), height, l.colour)
			}
		}
	}
}

func (c *canvas) key(x float64, colour, name string) {
	c.rect(x, bottom+30, 11, 11, colour)
	c.text(x+16, bottom+40, "", name)
}

func (c *canvas) rect(x, y, width, height float64, colour string) {
	fmt.Fprintf(c, `<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" fill="%s"/>`+"\n", x, y, width, height, colour)
}

func (c *canvas) line(x1, y1, x2, y2 float64, attributes string) {
	fmt.Fprintf(c, `<line x1="%.1f" y1="%.1f" x2="%.1f" y2="%.1f" stroke="%s" %s/>`+"\n", x1, y1, x2, y2, grey, attributes)
}

func (c *canvas) text(x, y float64, attributes, text string) {
	fmt.Fprintf(c, `<text x="%.1f" y="%.1f" %s>%s</text>`+"\n", x, y, attributes, html.EscapeString(text))
}
