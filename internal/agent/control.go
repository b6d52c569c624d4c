package agent

import (
	"context"

	"github.com/nodeagent/nodeagent/internal/notice"
)

type controlState struct{}

func (a *agent) serveControl(context.Context, notice.Inbox) { _ = a.control }
