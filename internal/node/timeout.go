package node

import (
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodeagent/nodeagent/internal/config"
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
