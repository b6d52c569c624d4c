package node

import (
	"strings"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/config"
)

func TestTimeoutOfTheFirstMatchingGroup(t *testing.T) {
	groups := []config.NodeGroup{{Selector: "pool=batch", Timeout: time.Hour}, {Selector: "pool in (batch,web)", Timeout: time.Minute}}
	for pool, want := range map[string]time.Duration{"batch": time.Hour, "web": time.Minute, "other": 0} {
		if got, err := OwnTimeout(readyNode("n1", labelled("pool", pool)), groups); got != want || err != nil {
			t.Errorf("%s: got %s and %v, want %s", pool, got, err, want)
		}
	}
}

func TestTimeoutAnnotationBeatsTheGroupUnlessItIsBad(t *testing.T) {
	const ofGroup = 7 * time.Minute
	for text, want := range map[string]time.Duration{
		"1s": time.Second, " 10M\n": 10 * time.Minute, "24h": 24 * time.Hour,
		"": ofGroup, "90": ofGroup, "0s": ofGroup, "-5m": ofGroup, "999ms": ofGroup, "48h1s": ofGroup, strings.Repeat("9", 9000) + "h": ofGroup,
	} {
		node := readyNode("n1", labelled("pool", "web"))
		node.Annotations[TimeoutAnnotation] = text
		got, err := OwnTimeout(node, []config.NodeGroup{{Selector: "pool", Timeout: ofGroup}})
		if got != want || (err != nil) != (want == ofGroup) || err != nil && len(err.Error()) > 200 {
			t.Errorf("%.20q: got %s and %v, want %s", text, got, err, want)
		}
	}
}
