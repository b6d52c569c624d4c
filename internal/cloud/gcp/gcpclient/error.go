package gcpclient

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
)

// ErrDenied means that the instance has no service account, or one without the permission or scope.
var ErrDenied = errors.New("access is denied")

var errThrottled = errors.New("throttled")

type statusError struct {
	status  int
	message string
	kind    error
}

func (e *statusError) Error() string { return fmt.Sprintf("status %d: %.300q", e.status, e.message) }

func (e *statusError) Unwrap() error { return e.kind }

// statusOf is zero for an error that is no server's answer.
func statusOf(err error) int {
	var answered *statusError
	if errors.As(err, &answered) {
		return answered.status
	}
	return 0
}

func computeError(answer reply) error {
	var body struct {
		Error struct {
			Message string
			Errors  []struct{ Reason string }
		}
	}
	_ = json.Unmarshal(answer.body, &body) // a proxy's answer is not JSON, and its status is enough
	err := &statusError{status: answer.status, message: cmp.Or(body.Error.Message, http.StatusText(answer.status))}
	switch answer.status {
	case http.StatusTooManyRequests:
		err.kind = errThrottled
	case http.StatusUnauthorized, http.StatusForbidden:
		err.kind = ErrDenied
	}
	// Compute answers 403 for a rate limit too.
	for _, detail := range body.Error.Errors {
		if detail.Reason == "rateLimitExceeded" || detail.Reason == "userRateLimitExceeded" {
			err.kind = errThrottled
		}
	}
	return err
}
