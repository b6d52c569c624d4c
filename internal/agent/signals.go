package agent

import (
	"context"
	"net/http"

	"github.com/nodeagent/nodeagent/internal/report"
)

type signalState struct{}

func (a *agent) runSignals(context.Context)                          { _ = a.signals }
func (a *agent) serveMetrics(w http.ResponseWriter, r *http.Request) { http.NotFound(w, r) }
func (a *agent) signalPlanned(report.Drain)                          {}
func (a *agent) signalEnded(context.Context, report.Drain)           {}
func (a *agent) signalUndone()                                       {}
