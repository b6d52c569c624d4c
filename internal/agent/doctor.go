package agent

import (
	"context"
	"slices"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/doctor"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/lbderegister/elb"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// doctor checks what a drain depends on, and changes nothing.
func (a *agent) doctor(ctx context.Context) api.Doctor {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	self, _ := a.self.Get() // the check of RBAC says why not
	shutdown := doctor.Shutdown{Settings: a.Config, Status: a.shutdown.Status(), Timeout: a.timeout(trigger.Shutdown), Exempt: a.exempt(), Node: self}
	shutdown.UndoOnly = a.Source.UndoOnly
	traffic := doctor.Traffic{Settings: a.Config}
	rbac := doctor.RBAC{Client: a.Client, Settings: a.Config, Node: a.Node, Namespace: a.Namespace}
	journal := doctor.Journal{Dir: a.StateDir, LastErr: a.journal.Err(), ObserveOnly: a.Config.ObserveOnly}
	balancers := doctor.Balancers{Client: a.Client, Search: func(ctx context.Context) ([]lbderegister.Group, error) {
		parts := a.pretendedParts(ctx)
		return parts.Balancers.Search(ctx)
	}}
	var cloud []doctor.Checker
	if providers := a.providers.all.Load(); providers != nil {
		cloud = *a.providers.checks.Load()
		for _, provider := range *providers {
			if aws, ok := provider.(*elb.Provider); ok {
				rbac.SharedRecord, balancers.Misnamed = sharedRecordName, aws.Misnamed()
			}
		}
	}
	checkers := append([]doctor.Checker{shutdown.Check, traffic.Conntrack, traffic.Proxy, rbac.Check}, cloud...)
	if a.Source.Problem != nil {
		checkers = slices.Insert(checkers, 0, doctor.Known(doctor.BadSettings(a.Source.warning())))
	}
	return doctor.Run(ctx, a.Node, append(checkers, balancers.Check, journal.Check)...)
}
