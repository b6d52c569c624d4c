package agent

import (
	"context"

	"github.com/nodeagent/nodeagent/internal/notice"
)

// observe returns the inbox of an agent that only reports. It does not block, and works until ctx ends.
func (a *agent) observe(context.Context) notice.Inbox { return onlooker{a} }

type onlooker struct{ *agent }

func (o onlooker) Notify(n notice.Notice) {
	o.Log.Info("observing only: would drain the node", "trigger", n.Source, "reason", n.Reason)
}

func (onlooker) Withdraw(notice.Source) {}
