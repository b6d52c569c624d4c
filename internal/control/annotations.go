package control

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
)

const (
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
)

const (
	// lifetime is how long an answer or a watch is kept after it was last written.
	lifetime = 30 * time.Second
	// renewEvery keeps a watch alive, and makes the agent show that it is.
	renewEvery = 10 * time.Second
	// noticeWithin is how long an agent may take to show that it has seen a question.
	noticeWithin = 6 * time.Second
)

type annotations = map[string]*string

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

func lastDrainOf(node *corev1.Node) (*api.Drain, error) {
	value, kept := node.Annotations[api.LastDrainAnnotation]
	if !kept {
		return nil, nil
	}
	drain := new(api.Drain)
	if err := json.Unmarshal([]byte(value), drain); err != nil {
		return nil, fmt.Errorf("the annotation %s on %s cannot be read: %w", api.LastDrainAnnotation, node.Name, err)
	}
	return drain, nil
}

// historyOf is empty if the annotation is damaged, as one node must not spoil the fleet's report.
func historyOf(node *corev1.Node) (history api.History) {
	if json.Unmarshal([]byte(node.Annotations[api.HistoryAnnotation]), &history) != nil {
		return nil
	}
	return history
}
