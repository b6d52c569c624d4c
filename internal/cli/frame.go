package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// colour is the parameter of an SGR sequence.
type colour string

const (
	plain  colour = ""
	bold   colour = "1"
	faint  colour = "2"
	red    colour = "31"
	green  colour = "32"
	yellow colour = "33"
)

// sheetWidth is that of output which is printed once, and not fitted to a terminal.
const sheetWidth = 80

// frame is lines of a known width. Colour is kept apart from the text, which is made harmless.
type frame struct {
	width int
	// fancy allows colour, and characters beyond ASCII.
	fancy bool
	lines []frameLine
}

type frameLine struct {
	colour colour
	text   string
}

// put writes the lead, and then the text with its further lines under its first. With a limit
// above zero it takes no more lines than that.
func (f *frame) put(c colour, lead, text string, limit int) {
	lead = Harmless(lead)
	indent := utf8.RuneCountInString(lead)
	rest := []rune(strings.Join(strings.Fields(Harmless(text)), " "))
	for used := 1; ; used++ {
		room := max(f.width-utf8.RuneCountInString(lead), 10)
		if len(rest) <= room || used == limit {
			f.lines = append(f.lines, frameLine{c, strings.TrimRight(lead+shorten(string(rest), room), " ")})
			return
		}
		cut := room
		for cut > 0 && rest[cut] != ' ' {
			cut--
		}
		next := cut + 1
		if cut == 0 {
			cut, next = room, room
		}
		f.lines = append(f.lines, frameLine{c, lead + string(rest[:cut])})
		lead, rest = strings.Repeat(" ", indent), rest[next:]
		// A long name is of more use in one piece than in line.
		if word := slices.Index(append(rest, ' '), ' '); word <= f.width {
			lead = lead[:min(indent, f.width-word)]
		}
	}
}

// line is put for plain text of any length.
func (f *frame) line(lead, text string) { f.put(plain, shorten(lead, f.width/2), text, 0) }

func (f *frame) heading(text string) {
	f.gap()
	f.line("", text)
}

func (f *frame) gap() { f.lines = append(f.lines, frameLine{}) }

func (f *frame) String() string {
	var text strings.Builder
	for _, line := range f.lines {
		if f.fancy && line.colour != plain {
			fmt.Fprintf(&text, "\x1b[%sm%s\x1b[0m\n", line.colour, line.text)
		} else {
			text.WriteString(line.text + "\n")
		}
	}
	return text.String()
}

func (f *frame) print(w io.Writer) { _, _ = io.WriteString(w, f.String()) }

func shorten(text string, width int) string {
	if runes := []rune(text); len(runes) > width {
		return string(runes[:max(width-3, 0)]) + "..."
	}
	return text
}

// column fits a name by cutting its middle, as pods and ports differ at the end.
func column(name string, width int) string {
	if runes := []rune(name); len(runes) > width {
		head := (width - 2) / 2
		name = string(runes[:head]) + ".." + string(runes[len(runes)-(width-2-head):])
	}
	return fmt.Sprintf("%-*s", width, name)
}

// span words a duration, with tenths while they matter.
func span(d time.Duration) string {
	if d = max(d, 0); d < time.Minute {
		return fmt.Sprintf("%.1fs", d.Seconds())
	}
	return wholeSpan(d)
}

func wholeSpan(d time.Duration) string { return max(d, 0).Round(time.Second).String() }
