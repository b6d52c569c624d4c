package cli

import (
	"fmt"
	"io"
	"math"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// Screen shows a status, once or as it changes. On a terminal it redraws in place. Anywhere else,
// and under NO_COLOR, it writes no escape sequence, and a line for each change.
type Screen struct {
	Out io.Writer
	// Size is nil for plain output.
	Size func() (width, height int)

	drawn  string
	height int
	// said has the last line about each subject.
	said map[string]string
}

// NewScreen looks at what out is.
func NewScreen(out io.Writer) *Screen {
	s := &Screen{Out: out}
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" {
		s.Size = func() (int, int) {
			width, height, err := term.GetSize(int(file.Fd()))
			if err != nil || width == 0 || height == 0 {
				return sheetWidth, 24
			}
			return width, height
		}
	}
	return s
}

func (s *Screen) newFrame(plainWidth int) (f *frame, height int) {
	if s.Size == nil {
		return &frame{width: plainWidth}, math.MaxInt
	}
	width, height := s.Size()
	return &frame{width: width, fancy: true}, max(height-1, 3) // the cursor takes a line
}

// Status prints one node whole.
func (s *Screen) Status(status api.Status) {
	f, _ := s.newFrame(sheetWidth)
	f.status(status, density{})
	f.print(s.Out)
}

// Cluster prints every node. In a pipe each is one line, for grep.
func (s *Screen) Cluster(nodes []api.Status) {
	f, _ := s.newFrame(math.MaxInt)
	f.cluster(nodes, 0)
	f.print(s.Out)
}

// Follow shows the next state of one node.
func (s *Screen) Follow(status api.Status) {
	if s.Size == nil {
		s.narrate(status)
		return
	}
	var f *frame
	var height int
	for _, d := range densities {
		f, height = s.newFrame(0)
		if f.status(status, d); len(f.lines) <= height {
			break
		}
	}
	s.redraw(f, height)
}

// FollowCluster shows the next state of every node.
func (s *Screen) FollowCluster(nodes []api.Status) {
	if s.Size != nil {
		f, height := s.newFrame(0)
		f.cluster(nodes, 2)
		s.redraw(f, height)
		return
	}
	for _, node := range nodes {
		s.say(node.Node, fmt.Sprintf("%s  protected: %s  %s  %s", node.Node, protectedWord(node), stateWord(node), remark(node)))
	}
}

// redraw keeps the last line of a frame that is too tall, as the cursor cannot go above the screen.
func (s *Screen) redraw(f *frame, height int) {
	if last := len(f.lines) - 1; last >= height {
		f.lines = append(f.lines[:height-2], frameLine{faint, fmt.Sprintf("(%d more lines)", last-height+2)}, f.lines[last])
	}
	text := f.String()
	if text == s.drawn {
		return
	}
	up := ""
	if s.height > 0 {
		up = fmt.Sprintf("\x1b[%dA", s.height)
	}
	// With wrapping off, a line is one row even if some characters are wide.
	fmt.Fprintf(s.Out, "\r%s\x1b[J\x1b[?7l%s\x1b[?7h", up, text)
	s.drawn, s.height = text, len(f.lines)
}

func (s *Screen) narrate(status api.Status) {
	drain := status.Drain
	if status.State == api.Out {
		drain = status.Last
	} else {
		s.say("", Headline(status))
	}
	if drain != nil {
		if drain.Outcome == "" {
			left := wholeSpan(drain.Deadline.Sub(status.Time))
			s.sayOnce("deadline", drain.Deadline.Round(time.Second).String(), "at most "+left+" left")
		}
		for _, st := range drain.Steps {
			if st.State != step.StatePending && (st.State != step.StateWaiting || st.Text != "") {
				s.say("step "+st.Name, st.Name+": "+st.Sentence())
			}
		}
		for _, note := range drain.Notes {
			s.say("note "+note, "note: "+note)
		}
	} else if status.Message != "" {
		s.say("message", status.Message)
	}
	s.say("", Headline(status))
	switch {
	case status.Stale != "":
		s.say("stale", "not live: "+status.Stale)
	case s.said["stale"] != "":
		s.say("stale", "live again")
	}
	if status.State == api.InService {
		s.said = map[string]string{"": s.said[""], "stale": s.said["stale"]} // the next drain is told afresh
	}
}

// Waiting writes a line if what is waited for has changed.
func (s *Screen) Waiting(what string) { s.say("waiting", "waiting for "+what) }

func (s *Screen) say(subject, line string) { s.sayOnce(subject, line, line) }

func (s *Screen) sayOnce(subject, fact, line string) {
	if s.said == nil {
		s.said = map[string]string{}
	}
	if s.said[subject] != fact {
		s.said[subject] = fact
		f := frame{width: math.MaxInt}
		f.put(plain, time.Now().Format(time.TimeOnly)+"  ", line, 1)
		f.print(s.Out)
	}
}
