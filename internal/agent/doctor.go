package agent

import (
	"context"

	"github.com/nodeagent/nodeagent/internal/report"
)

// doctor checks what a drain depends on, and changes nothing.
func (a *agent) doctor(context.Context) report.Doctor {
	protection := a.protection()
	check := report.Check{Name: "lock", Result: report.CheckFailed, Message: protection.Message}
	if protection.Protected {
		check.Result = report.CheckPassed
	}
	return report.Doctor{Node: a.Node, Checks: []report.Check{check}}
}
