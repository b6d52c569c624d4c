// Package doctor checks what a drain depends on, and says how to mend what is wrong. It only reads.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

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
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	results := make([][]api.Check, len(checkers))
	var all sync.WaitGroup
	for i, checker := range checkers {
		all.Go(func() { results[i] = checker(ctx) })
	}
	all.Wait()
	return api.Doctor{Node: node, Checks: slices.Concat(results...)}
}

// Name is that of a check. Scripts depend on them.
type Name string

// The checks that every cloud has.
const (
	Metadata Name = "metadata"
	IAM      Name = "iam"
)

const (
	settings  Name = "settings"
	lock      Name = "lock"
	delayCap  Name = "delay-cap"
	kubeletOn Name = "kubelet"
	table     Name = "conntrack"
	proxy     Name = "proxy"
	rbac      Name = "rbac"
	balancers Name = "balancers"
	entrances Name = "entrances"
	preStop   Name = "prestop"
	records   Name = "journal"
)

// check bounds the message, which may quote what a server has said.
func (n Name) check(result api.Result, message, fix string) []api.Check {
	return []api.Check{{Name: string(n), Result: result, Message: fmt.Sprintf("%.800s", message), Fix: fix}}
}

// Pass is a check that found nothing wrong.
func (n Name) Pass(message string) []api.Check { return n.check(api.CheckPassed, message, "") }

// Skip is a check that does not apply.
func (n Name) Skip(message string) []api.Check { return n.check(api.CheckSkipped, message, "") }

// Warn is a check that could not be made, or found that drains are slower.
func (n Name) Warn(message, fix string) []api.Check {
	return n.check(api.CheckWarned, message, fix)
}

// Fail is a check that found that a drain would lose requests, or would not happen.
func (n Name) Fail(message, fix string) []api.Check {
	return n.check(api.CheckFailed, message, fix)
}

// BadSettings is the check of an agent that could not use its settings file. With no problem there is none.
func BadSettings(problem string) []api.Check {
	if problem == "" {
		return nil
	}
	return settings.Fail(problem, "correct the file until `nodeagent config check` passes, then restart the agent's pods or its unit")
}

// NoCloud is for a node whose cloud's client could not be made.
func NoCloud(err error) []api.Check {
	return IAM.Fail(fmt.Sprint("the agent runs without the cloud's notices and balancers: ", err), "correct the agent's environment, and restart it")
}

// JudgeMetadata takes the error of a read of the path that a notice would come by.
func JudgeMetadata(err error, fix string) []api.Check {
	if err != nil {
		return Metadata.Fail(fmt.Sprint("the cloud's notices cannot be seen: ", err), fix)
	}
	return Metadata.Pass("the metadata service answers, so the cloud's notices are seen")
}
