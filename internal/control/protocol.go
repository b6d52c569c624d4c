// Package control is how commands talk to an agent: on the node by a socket that only root can use,
// and from elsewhere by annotations on the Node. Nothing here listens on the network.
package control

import (
	"context"
	"errors"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
)

// Kind is what a question asks for.
type Kind string

// The kinds of question.
const (
	AskStatus Kind = "status"
	AskPlan   Kind = "plan"
	AskDoctor Kind = "doctor"
	// AskConcerns asks which pods a Request would need consent for.
	AskConcerns Kind = "concerns"
	AskRelease  Kind = "release"
	// AskReboot asks on which terms the node would reboot. It changes nothing.
	AskReboot Kind = "reboot"
	// AskRequest sets the drain request, or withdraws it if there is none. It is for the socket alone.
	AskRequest Kind = "request"
)

// Question is one call to an agent.
type Question struct {
	Kind    Kind         `json:"kind"`
	Request *api.Request `json:"request,omitempty"`
	// Started names the drain to release, so that a question that is read late cuts no other short.
	Started time.Time `json:"started,omitzero"`
	// IfRequired has the agent look for /var/run/reboot-required.
	IfRequired bool `json:"ifRequired,omitempty"`
}

// Answer has an Error, or the field that belongs to the question's kind.
type Answer struct {
	Error    string       `json:"error,omitempty"`
	Status   *api.Status  `json:"status,omitempty"`
	Plan     *api.Plan    `json:"plan,omitempty"`
	Doctor   *api.Doctor  `json:"doctor,omitempty"`
	Concerns *Concerns    `json:"concerns,omitempty"`
	Released bool         `json:"released,omitempty"`
	Reboot   *RebootTerms `json:"reboot,omitempty"`
}

// RebootTerms are what a roll needs to know of a node.
type RebootTerms struct {
	// Refused completes "as ...", and is empty if the node would reboot.
	Refused string `json:"refused,omitempty"`
	// HeldBy is the reason of a trigger that has the node out, and would keep it from rebooting.
	HeldBy         string `json:"heldBy,omitempty"`
	Required       bool   `json:"required,omitempty"`
	TimeoutSeconds int    `json:"timeoutSeconds"`
	AtOnce         string `json:"atOnce"`
}

// Concerns names pods as namespace/name.
type Concerns struct {
	NoController []string `json:"noController,omitempty"`
	EmptyDir     []string `json:"emptyDir,omitempty"`
}

// Handler is the agent's side of a question.
type Handler func(context.Context, Question) Answer

// Agent is the commands' side. Each error is one sentence for the user.
type Agent interface {
	Node() string
	// Ask returns an answer that has the field of the question's kind.
	Ask(ctx context.Context, question Question) (Answer, error)
	// SetRequest asks for a drain. nil withdraws the request.
	SetRequest(ctx context.Context, request *api.Request) error
	// Watch calls visit a few times a second until it returns false. Once the agent has been
	// reached, losing it makes the status stale and is no error.
	Watch(ctx context.Context, visit func(api.Status) bool) error
	// Report returns the last drain that ended, or nil. It needs no running agent.
	Report(ctx context.Context) (*api.Drain, api.History, error)
}

const (
	maxQuestion = 4 << 10
	maxAnswer   = 4 << 20
	// answerWithin bounds the agent's work on a question.
	answerWithin = time.Minute
	pollInterval = 250 * time.Millisecond
)

// ErrNoAgent marks the errors that mean that nobody answers.
var ErrNoAgent = errors.New("no agent")

// ErrDenied marks the errors that mean that the user lacks a permission.
var ErrDenied = errors.New("denied")

// sentence is an error of a kind, whose text is left as it is.
type sentence struct {
	kind error
	text string
}

func (s sentence) Error() string { return s.text }
func (s sentence) Unwrap() error { return s.kind }

// checked turns a refusal, or an answer to some other question, into an error.
func (a Answer) checked(kind Kind) (Answer, error) {
	switch {
	case a.Error != "":
		return Answer{}, errors.New(a.Error)
	case kind == AskStatus && a.Status == nil, kind == AskPlan && a.Plan == nil,
		kind == AskDoctor && a.Doctor == nil, kind == AskConcerns && a.Concerns == nil, kind == AskReboot && a.Reboot == nil:
		return Answer{}, errors.New("the agent's answer is empty: use the same version of nodeagent as the node")
	}
	return a, nil
}
