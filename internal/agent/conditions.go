package agent

import "context"

type conditionState struct{}

func (a *agent) publishConditions(context.Context) { _ = a.conditions }
