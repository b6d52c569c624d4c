package agent

import (
	"context"

	corev1 "k8s.io/api/core/v1"
)

func (a *agent) onGCP(context.Context, *corev1.Node) (platform, error) { return platform{}, nil }
