package node

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// TimeoutAnnotation on a Node sets the longest that its drain may take.
const TimeoutAnnotation = "nodeagent/timeout"

// OwnTimeout returns the timeout that was chosen for this Node, by its annotation or else by its
// node group, or zero. A bad annotation gives an error beside the value that applies without it.
func OwnTimeout(node *corev1.Node, groups []config.NodeGroup) (time.Duration, error) {
	var bad error
	if text, set := node.Annotations[TimeoutAnnotation]; set {
		timeout, err := time.ParseDuration(strings.ToLower(strings.TrimSpace(text)))
		if err == nil && timeout >= config.MinTimeout && timeout <= config.MaxTimeout {
			return timeout, nil
		}
		bad = fmt.Errorf("ignoring the annotation %s=%.40q: write a duration from 1s to 24h, such as 90s or 10m", TimeoutAnnotation, text)
	}
	for _, group := range groups {
		if selector, err := labels.Parse(group.Selector); err == nil && selector.Matches(labels.Set(node.Labels)) {
			return group.Timeout, bad
		}
	}
	return 0, bad
}

// Policy is what the settings and the Node together say of its drains.
type Policy struct {
	Self     *Self
	Settings config.Config
	// PowerOffLimit is how long the cloud with this provider ID waits for a shutdown, or zero.
	PowerOffLimit func(providerID string) time.Duration
}

// Timeout is the longest that a drain for this trigger may take.
func (p Policy) Timeout(source trigger.Source) time.Duration {
	node, err := p.Self.Get()
	if err != nil {
		return p.Settings.Timeout
	}
	timeout, _ := p.TimeoutOf(node, source) // the shutdown trigger reports a bad annotation
	return timeout
}

// TimeoutOf is Timeout with the error of OwnTimeout.
func (p Policy) TimeoutOf(node *corev1.Node, source trigger.Source) (time.Duration, error) {
	timeout, err := OwnTimeout(node, p.Settings.NodeGroups)
	if timeout == 0 && source == trigger.Shutdown && p.Settings.Timeout == config.Default().Timeout {
		timeout = p.PowerOffLimit(node.Spec.ProviderID)
	}
	return cmp.Or(timeout, p.Settings.Timeout), err
}

// Exempt says why this node is not to be drained, or returns nothing.
func (p Policy) Exempt() string {
	if p.Self.Has(IsControlPlane) && !p.Settings.ControlPlane {
		return "this is a control-plane node and the setting controlPlane is off"
	}
	return ""
}
