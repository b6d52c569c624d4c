package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"path/filepath"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// Local is the agent on this machine. It needs no API server.
type Local struct {
	RunDir, StateDir string
	name             string
}

// Find learns the node's name from the agent, if one runs.
func (l *Local) Find(ctx context.Context) error {
	answer, err := l.Ask(ctx, Question{Kind: AskStatus})
	if err == nil {
		l.name = answer.Status.Node
	}
	return err
}

// Node implements Agent.
func (l *Local) Node() string { return cmp.Or(l.name, "this node") }

// Ask implements Agent.
func (l *Local) Ask(ctx context.Context, question Question) (Answer, error) {
	patience := answerWithin + transferWithin
	if question.Kind == AskStatus {
		patience = noticeWithin
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", filepath.Join(l.RunDir, socketName))
	if errors.Is(err, fs.ErrPermission) {
		return Answer{}, sentence{ErrDenied, onlyRoot}
	}
	if err != nil {
		return Answer{}, sentence{ErrNoAgent, "no agent runs on this machine"}
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	var answer Answer
	_ = json.NewEncoder(conn).Encode(question) // a refusal may have been sent before it was read
	if err := json.NewDecoder(io.LimitReader(conn, maxAnswer)).Decode(&answer); err != nil {
		return Answer{}, sentence{ErrNoAgent, "the agent on this machine does not answer"}
	}
	return answer.checked(question.Kind)
}

// SetRequest implements Agent.
func (l *Local) SetRequest(ctx context.Context, request *api.Request) error {
	_, err := l.Ask(ctx, Question{Kind: AskRequest, Request: request})
	return err
}

// Watch implements Agent.
func (l *Local) Watch(ctx context.Context, visit func(api.Status) bool) error {
	var last heard
	for {
		answer, err := l.Ask(ctx, Question{Kind: AskStatus})
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil:
			last = heard{*answer.Status, time.Now()}
		case last.at.IsZero():
			return err
		default:
			last.Stale = err.Error()
			drain, _, _ := l.Report(ctx)
			last.takeIn(drain)
		}
		if !visit(last.now()) {
			return nil
		}
		step.Pause(ctx, nil, pollInterval)
	}
}

// Report implements Agent. The journal has the report whole, with or without an agent.
func (l *Local) Report(context.Context) (*api.Drain, api.History, error) {
	record, err := journal.Read(l.StateDir)
	if errors.Is(err, fs.ErrPermission) {
		return nil, nil, sentence{ErrDenied, "only root may read the agent's journal: use sudo"}
	}
	if err != nil {
		return nil, nil, fmt.Errorf("read the journal in %s: %w", l.StateDir, err)
	}
	if record.Last == nil {
		return nil, nil, nil
	}
	return new(record.Last.Joined()), record.History, nil
}

// heard is an agent's latest status, and when it came.
type heard struct {
	api.Status
	at time.Time
}

// now advances the status's time since it came, and does not call a node protected whose agent is silent.
func (h heard) now() api.Status {
	status := h.Status
	status.Time = status.Time.Add(time.Since(h.at))
	if status.Stale != "" && status.Protection.Protected {
		status.Protection = api.Protection{Reason: api.ReasonUnknown, Message: "the agent cannot be heard"}
	}
	return status
}

// takeIn ends the running drain by its stored report, as a machine goes off before it can say more.
func (h *heard) takeIn(last *api.Drain) {
	if h.State == api.Draining && last != nil && last.Outcome != api.Cancelled && last.Ended.After(h.Time) {
		h.EndWith(last)
	}
}
