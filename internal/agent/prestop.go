package agent

import (
	"context"
	"sync"
)

func (a *agent) servePreStop(context.Context, *sync.WaitGroup) error { return nil }
