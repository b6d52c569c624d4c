package awsclient

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/aws/smithy-go"
)

// Error is a failed call. Its text is one line, and the same each time the same thing goes wrong.
type Error struct {
	// Action is the IAM action, such as elasticloadbalancing:DeregisterTargets.
	Action   string
	Resource string
	Err      error
}

func (e *Error) Unwrap() error { return e.Err }

func (e *Error) Error() string {
	call := e.Action + " on " + e.Resource
	var noCredentials *credentialsError
	switch {
	case errors.As(e.Err, &noCredentials):
		return call + ": " + noCredentials.Error()
	case Denied(e.Err):
		return call + " is denied: allow it in the agent's IAM policy (deploy/aws/iam-policy.json)"
	case throttled(e.Err):
		return call + " was throttled until time ran out"
	}
	return call + " failed: " + brief(e.Err)
}

// Code returns the error code that AWS answered with, if it answered.
func Code(err error) string {
	var api smithy.APIError
	if errors.As(err, &api) {
		return api.ErrorCode()
	}
	return ""
}

// Denied reports whether IAM refused a call.
func Denied(err error) bool {
	code := Code(err)
	return strings.HasPrefix(code, "AccessDenied") || code == "UnauthorizedOperation"
}

// brief drops the SDK's wrapping, with its request IDs and source ports.
func brief(err error) string {
	var (
		api     smithy.APIError
		network *net.OpError
	)
	text := err.Error()
	switch {
	case errors.As(err, &api):
		text = api.ErrorCode() + ": " + api.ErrorMessage()
	case errors.Is(err, context.DeadlineExceeded):
		text = "no answer in time"
	case errors.As(err, &network) && network.Addr != nil:
		text = fmt.Sprintf("%s: %v", network.Addr, network.Err)
	}
	return fmt.Sprintf("%.400s", strings.Join(strings.Fields(text), " "))
}
