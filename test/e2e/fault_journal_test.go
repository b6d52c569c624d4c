//go:build lab

package e2e

import (
	"path"
	"strings"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/test/lab"
)

func (s *faultStage) wantSetAside(n *lab.Node, content string) {
	s.t.Helper()
	if kept := n.Run("sh", "-c", "cat "+journalPath+".unread-*"); kept != content {
		s.t.Errorf("%s kept %q of the journal %q", n.Name, kept, content)
	}
}

func TestFaultJournalTornNewerOrUnwritable(t *testing.T) {
	const newer = `{"version": 2, "drain": {"started": 7}}`
	var torn string
	s := startFaultStage(t, faultOptions{beforeAgent: func(s *faultStage) {
		torn = s.readFile("../../internal/drain/journal/testdata/format1.json")[:400]
		s.Node(1).WriteFile(journalPath, torn)
		s.Node(2).WriteFile(journalPath, newer)
	}})
	for i, c := range []struct{ content, message string }{{torn, "the journal is damaged"}, {newer, "format 2, from a newer nodeagent"}} {
		n := s.Node(i + 1)
		s.wantLog(n, c.message, "kept="+journalPath+".unread-")
		s.shutDown(n)
		s.wantPromises(n, promises{})
		s.wantSetAside(n, c.content)
	}

	// Unlike a file mode, a directory in the way stops root too.
	n := s.Node(1)
	n.Run("mkdir", path.Dir(journalPath)+"/.journal.json.next")
	before := n.Run("cat", journalPath)
	offBy := time.Now().Add(s.timeout)
	s.shutDown(n)
	runs := strings.Split(s.agentLog(n), "msg=starting")
	for _, text := range []string{"the journal cannot be written", "register it in " + s.group.Name + " again", drainedCleanly} {
		if !strings.Contains(runs[len(runs)-1], text) {
			t.Errorf("the agent did not log %q", text)
		}
	}
	// With nothing on its disk, the agent can only take its label away. The controller does the rest.
	s.wantPromises(n, promises{unreported: true, offBy: offBy, comeBack: func() { followLabel(s) }})
	if after := n.Run("cat", journalPath); after != before {
		t.Errorf("the journal changed from %s to %s", before, after)
	}
}
