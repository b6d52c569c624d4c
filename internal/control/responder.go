package control

import (
	"context"
	"encoding/json"
	"log/slog"
	"maps"
	"reflect"
	"strings"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	ownnode "github.com/nodeagent/nodeagent/internal/node"
)

// Every write of a Node reaches every watcher of Nodes, so the responder's are paced.
const (
	writeEvery  = 250 * time.Millisecond
	statusEvery = time.Second
	retryAfter  = 5 * time.Second
	// acknowledgeAfter is when a question is taken off the Node, to show that it is being worked on.
	acknowledgeAfter = time.Second
	// maxOpen is how many questions are worked on at once.
	maxOpen = 8
)

const tooManyQuestions = "the agent has too many questions: try again in a few seconds"

// responder answers the questions that are left on the Node, and clears away what nobody collects.
// While there are none it makes no call.
type responder struct {
	Self   ownnode.Annotated
	Handle Handler
	Status func() api.Status
	Log    *slog.Logger

	// seen times each short-lived annotation by the agent's own clock, as the writer's may be wrong.
	seen    map[string]sighting
	open    map[string]*openQuestion
	limiter *rate.Limiter
	// shown is the status on the Node, without its time.
	shown   *api.Status
	shownAt time.Time
	// owed means that a watcher has come or renewed since then, and needs a fresh status even if nothing has changed.
	owed bool
}

type sighting struct {
	value string
	since time.Time
}

type openQuestion struct {
	since time.Time
	// working ends when the answer is ready.
	working  context.Context
	answer   Answer
	answered bool
}

// Run serves until ctx ends.
func (r *responder) Run(ctx context.Context) {
	r.seen, r.open, r.limiter = map[string]sighting{}, map[string]*openQuestion{}, rate.NewLimiter(2, 20)
	for failing := false; ; {
		changed := r.Self.NextChange()
		rest, err := r.pass(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			r.Log.Warn("a command cannot be answered through the Node", "cause", err)
		}
		failing = err != nil
		if rest > 0 {
			changed = nil
		} else {
			rest = time.Hour
		}
		if !step.Pause(ctx, changed, rest) {
			return
		}
	}
}

// pass makes at most one write. It returns how long to rest, or zero for until the Node changes.
func (r *responder) pass(ctx context.Context) (rest time.Duration, err error) {
	node, err := r.Self.Live()
	if err != nil {
		return 0, nil //nolint:nilerr // the watch reports that itself
	}
	changes := annotations{}
	watched := r.survey(ctx, node, changes)
	answered := r.collect(node, changes)
	showing := r.show(node, watched, changes)
	if len(changes) == 0 && len(r.seen)+len(r.open) == 0 {
		return 0, nil
	}
	if len(changes) > 0 {
		if _, err := r.Self.Annotate(ctx, changes); err != nil {
			return retryAfter, err
		}
	}
	for _, question := range answered {
		question.answered = true
	}
	if showing != nil {
		r.shown, r.shownAt, r.owed = showing, time.Now(), false
	}
	return writeEvery, nil
}

// survey starts on new questions, and removes what has outlived its time.
func (r *responder) survey(ctx context.Context, node *corev1.Node, changes annotations) (watched bool) {
	maps.DeleteFunc(r.seen, func(key string, s sighting) bool {
		value, there := node.Annotations[key]
		return !there || value != s.value
	})
	for key, value := range node.Annotations {
		id, isQuestion := strings.CutPrefix(key, askPrefix)
		isWatch := strings.HasPrefix(key, watchPrefix)
		if !isQuestion && !isWatch && !strings.HasPrefix(key, answerPrefix) {
			continue
		}
		if _, known := r.seen[key]; !known {
			r.seen[key], r.owed = sighting{value, time.Now()}, r.owed || isWatch
		}
		switch {
		case time.Since(r.seen[key].since) > lifetime:
			changes[key] = nil
		case isWatch:
			watched = true
		case isQuestion && r.open[id] == nil && (len(id) > maxQuestionID || len(r.open) >= 8*maxOpen):
			changes[key] = nil // there is no room even for a refusal
		case isQuestion && r.open[id] == nil:
			r.open[id] = r.start(ctx, value)
		}
	}
	return watched
}

// maxQuestionID keeps the answer's key valid.
const maxQuestionID = 32

func (r *responder) start(ctx context.Context, value string) *openQuestion {
	working, done := context.WithCancel(context.WithoutCancel(ctx))
	open := &openQuestion{since: time.Now(), working: working}
	var question Question
	switch {
	case len(value) > maxQuestion || json.Unmarshal([]byte(value), &question) != nil:
		open.answer.Error = "the question cannot be read"
	case question.Kind == AskRequest:
		open.answer.Error = "a drain is requested with the annotation " + api.DrainAnnotation
	case question.Kind != AskRelease && question.Kind != AskStatus && (len(r.open) >= maxOpen || !r.limiter.Allow()):
		open.answer.Error = tooManyQuestions
	default:
		go func() {
			defer done()
			ctx, cancel := context.WithTimeout(ctx, answerWithin)
			defer cancel()
			open.answer = r.Handle(ctx, question)
		}()
		step.Pause(ctx, working.Done(), 10*time.Millisecond) // most answers are ready for this very pass
		return open
	}
	done()
	return open
}

// collect adds the answers that are ready.
func (r *responder) collect(node *corev1.Node, changes annotations) (answered []*openQuestion) {
	room := maxAllAnswers
	for key, value := range node.Annotations {
		if strings.HasPrefix(key, answerPrefix) {
			room -= len(value)
		}
	}
	for id, question := range r.open {
		_, asked := node.Annotations[askPrefix+id]
		age := time.Since(question.since)
		switch {
		case question.answered && !asked, age > answerWithin+lifetime:
			delete(r.open, id)
		case question.answered: // the watch has yet to show the write
		case question.working.Err() != nil:
			packed := pack(question.answer, min(room, maxPacked))
			room -= len(packed)
			changes[askPrefix+id], changes[answerPrefix+id] = nil, &packed
			answered = append(answered, question)
		case asked && age >= acknowledgeAfter:
			changes[askPrefix+id] = nil
		}
	}
	return answered
}

// show adds the one status that all watchers share, if it has changed or one of them is owed it.
func (r *responder) show(node *corev1.Node, watched bool, changes annotations) *api.Status {
	if !watched {
		if _, there := node.Annotations[statusAnnotation]; there {
			changes[statusAnnotation] = nil
		}
		r.shown = nil
		return nil
	}
	if time.Since(r.shownAt) < statusEvery {
		return nil
	}
	status := r.Status()
	timeless := status
	timeless.Time = time.Time{}
	if !r.owed && reflect.DeepEqual(&timeless, r.shown) {
		return nil
	}
	changes[statusAnnotation] = new(pack(Answer{Status: &status}, maxPacked))
	return &timeless
}
