package agent

import (
	"context"
	"sync"

	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

func (a *agent) haproxyProviders() []lbderegister.Provider { return nil }

func (a *agent) serveAgentCheck(context.Context, *sync.WaitGroup) error { return nil }
