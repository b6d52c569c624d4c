package control

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
)

const (
	// DrainAnnotation holds the node out for as long as it is there. ParseRequest reads it.
	DrainAnnotation = "nodeagent/drain"
	// LastDrainAnnotation has the last drain's report, as JSON.
	LastDrainAnnotation = "nodeagent/last-drain"

	// The short-lived annotations. Each prefix is followed by an ID that the command chooses.
	askPrefix        = "nodeagent/ask-"
	answerPrefix     = "nodeagent/answer-"
	watchPrefix      = "nodeagent/watch-"
	statusAnnotation = "nodeagent/status"
)

// A Node's annotations share 256 KiB, and a Node that has filled them cannot be cordoned.
const (
	maxPacked     = 32 << 10
	maxAllAnswers = 64 << 10
	maxLastDrain  = 8 << 10
)

const (
	// lifetime is how long an answer or a watch is kept after it was last written.
	lifetime = 30 * time.Second
	// renewEvery keeps a watch alive, and makes the agent show that it is.
	renewEvery = 10 * time.Second
	// noticeWithin is how long an agent may take to show that it has seen a question.
	noticeWithin = 6 * time.Second
)

// pack compresses, as the plan of a full node is mostly repeats. It never exceeds limit by more
// than the refusal that it gives instead.
func pack(answer Answer, limit int) string {
	packed := compress(answer)
	if len(packed) > limit {
		return compress(Answer{Error: "the answer does not fit on the Node: try again in a minute, or run the command on the node itself"})
	}
	return packed
}

func compress(answer Answer) string {
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	if err := json.NewEncoder(zipper).Encode(answer); err != nil {
		return compress(Answer{Error: err.Error()})
	}
	_ = zipper.Close() // a buffer takes every write
	return base64.StdEncoding.EncodeToString(packed.Bytes())
}

func unpack(packed string) (Answer, error) {
	var answer Answer
	unzipper, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(packed)))
	if err == nil {
		err = json.NewDecoder(io.LimitReader(unzipper, maxAnswer)).Decode(&answer)
	}
	if err != nil {
		return Answer{}, fmt.Errorf("the agent's answer cannot be read: %w", err)
	}
	return answer, nil
}

// LastDrainValue is the report as LastDrainAnnotation holds it.
func LastDrainValue(drain api.Drain) string {
	_, value := abridge(drain)
	return value
}

// Abridged cuts a report's texts, and then its notes, until it fits on a Node.
func Abridged(drain api.Drain) *api.Drain {
	short, _ := abridge(drain)
	return &short
}

func abridge(whole api.Drain) (api.Drain, string) {
	for longest, notes, entries := maxLastDrain, len(whole.Notes), len(whole.Ledger); ; {
		drain := whole
		// The notes have the ledger's problems too, so it gives way to them.
		drain.Ledger = whole.Ledger[:min(len(whole.Ledger), entries)]
		drain.Reason, drain.Steps, drain.Notes = Clip(whole.Reason, longest), slices.Clone(whole.Steps), nil
		for i, s := range drain.Steps {
			drain.Steps[i].Text, drain.Steps[i].Detail = Clip(s.Text, longest), Clip(s.Detail, longest)
		}
		for _, note := range whole.Notes[:notes] {
			drain.Notes = append(drain.Notes, Clip(note, longest))
		}
		if more := len(whole.Notes) - notes; more > 0 {
			drain.Notes = append(drain.Notes, fmt.Sprintf("and %d more, which the agent's log has", more))
		}
		value, _ := json.Marshal(drain) // the journal refuses a time that cannot be written
		switch {
		case len(value) <= maxLastDrain || longest == 0:
			return drain, string(value)
		case entries > 0:
			entries /= 2
		case longest > 256 || notes == 0:
			longest /= 2
		default:
			notes = notes * 3 / 4
		}
	}
}

// Clip shortens a text to about limit bytes.
func Clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "..."
}

func lastDrainOf(node *corev1.Node) (*api.Drain, error) {
	value, kept := node.Annotations[LastDrainAnnotation]
	if !kept {
		return nil, nil
	}
	drain := new(api.Drain)
	if err := json.Unmarshal([]byte(value), drain); err != nil {
		return nil, fmt.Errorf("the annotation %s on %s cannot be read: %w", LastDrainAnnotation, node.Name, err)
	}
	return drain, nil
}
