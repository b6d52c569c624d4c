package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodeagent/nodeagent/internal/config"
)

// DrainAnnotation holds the node out for as long as it is there. ParseRequest reads it.
const DrainAnnotation = "nodeagent/drain"

// Request asks for a drain with no shutdown. It stands until it is withdrawn.
type Request struct {
	// ID makes a repeated request differ from the last, which starts the drain anew.
	ID string `json:"id,omitempty"`
	// TimeoutSeconds takes the place of the node's timeout. Zero leaves that.
	TimeoutSeconds int `json:"timeoutSeconds,omitempty"`
	// Force evicts pods that have no controller.
	Force bool `json:"force,omitempty"`
	// GracePeriodSeconds takes the place of each pod's own. Zero leaves that.
	GracePeriodSeconds int `json:"gracePeriodSeconds,omitempty"`
	// PodSelector limits the pods that are moved.
	PodSelector string `json:"podSelector,omitempty"`
	// Reboot is the Node's boot ID. The node reboots after a clean drain, and the request lapses with that boot.
	Reboot string `json:"reboot,omitempty"`
}

const (
	maxRequest  = 8 << 10
	maxSelector = 1 << 10
	maxID       = 64
	maxSeconds  = int(config.MaxTimeout / time.Second)
)

// ParseRequest reads the value of DrainAnnotation. It returns nil for "false".
func ParseRequest(value string) (*Request, error) {
	if len(value) > maxRequest {
		return nil, errors.New("it is too long")
	}
	switch value = strings.TrimSpace(value); strings.ToLower(value) {
	case "false":
		return nil, nil
	case "true", "":
		return &Request{}, nil
	}
	if !strings.HasPrefix(value, "{") || !json.Valid([]byte(value)) {
		return nil, errors.New(`write true, or JSON such as {"timeoutSeconds":600}`)
	}
	decoder := json.NewDecoder(strings.NewReader(value))
	decoder.DisallowUnknownFields()
	request := new(Request)
	if err := decoder.Decode(request); err != nil {
		return nil, err
	}
	if err := request.Validate(); err != nil {
		return nil, err
	}
	return request, nil
}

// Validate names the first value that is out of range.
func (r Request) Validate() error {
	switch {
	case r.TimeoutSeconds < 0 || r.TimeoutSeconds > maxSeconds:
		return errors.New("the timeout must be from 1s to 24h")
	case r.GracePeriodSeconds < 0 || r.GracePeriodSeconds > maxSeconds:
		return errors.New("the grace period must be from 1s to 24h")
	case len(r.ID) > maxID:
		return fmt.Errorf("the id is longer than %d bytes", maxID)
	case len(r.Reboot) > maxID:
		return errors.New("reboot must be the Node's status.nodeInfo.bootID")
	case r.Reboot != "" && (r.PodSelector != "" || r.Force):
		return errors.New("a reboot takes neither a pod selector nor force")
	case len(r.PodSelector) > maxSelector:
		return fmt.Errorf("the pod selector is longer than %d bytes", maxSelector)
	}
	if _, err := labels.Parse(r.PodSelector); err != nil {
		return fmt.Errorf("the pod selector is not valid: %w", err)
	}
	return nil
}

// Timeout is zero unless the request has one of its own.
func (r Request) Timeout() time.Duration { return time.Duration(r.TimeoutSeconds) * time.Second }

// Selector needs a valid request.
func (r Request) Selector() labels.Selector {
	selector, _ := labels.Parse(r.PodSelector)
	return selector
}

// Value is the request as DrainAnnotation holds it. That of no request is nil.
func (r *Request) Value() *string {
	if r == nil {
		return nil
	}
	value, _ := json.Marshal(r) // it has only strings and numbers
	return new(string(value))
}
