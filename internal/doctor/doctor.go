// Package doctor checks what a drain depends on, and says how to mend what is wrong. It only reads.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/nodeagent/nodeagent/internal/api"
)

// Checker makes one or more checks. It returns when ctx ends, at the latest.
type Checker func(ctx context.Context) []api.Check

// Known is a Checker for what needs no call.
func Known(checks []api.Check) Checker {
	return func(context.Context) []api.Check { return checks }
}

// Run makes the checks side by side, and keeps their order.
func Run(ctx context.Context, node string, checkers ...Checker) api.Doctor {
	results := make([][]api.Check, len(checkers))
	var all sync.WaitGroup
	for i, checker := range checkers {
		all.Go(func() { results[i] = checker(ctx) })
	}
	all.Wait()
	return api.Doctor{Node: node, Checks: slices.Concat(results...)}
}

// name is that of a check. Scripts depend on them.
type name string

const (
	settings  name = "settings"
	lock      name = "lock"
	delayCap  name = "delay-cap"
	kubeletOn name = "kubelet"
	table     name = "conntrack"
	proxy     name = "proxy"
	rbac      name = "rbac"
	metadata  name = "metadata"
	iam       name = "iam"
	hook      name = "hook"
	balancers name = "balancers"
	records   name = "journal"
)

// check bounds the message, which may quote what a server has said.
func (n name) check(result api.Result, message, fix string) []api.Check {
	return []api.Check{{Name: string(n), Result: result, Message: fmt.Sprintf("%.800s", message), Fix: fix}}
}

func (n name) pass(message string) []api.Check { return n.check(api.CheckPassed, message, "") }
func (n name) skip(message string) []api.Check { return n.check(api.CheckSkipped, message, "") }

func (n name) warn(message, fix string) []api.Check {
	return n.check(api.CheckWarned, message, fix)
}

func (n name) fail(message, fix string) []api.Check {
	return n.check(api.CheckFailed, message, fix)
}

// BadSettings is the check of an agent that could not use its settings file.
func BadSettings(problem string) []api.Check {
	return settings.fail(problem, "correct the file until `nodeagent config check` passes, then restart the agent's pods or its unit")
}
