package doctor

import (
	"fmt"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// Entrances says what will stop the traffic of each busy port of the node. It takes a plan, or why there is none.
func Entrances(plan api.Plan, err error) (checks []api.Check) {
	if err != nil {
		return entrances.Skip(fmt.Sprint("no plan could be made: ", err))
	}
	for _, e := range plan.Entrances {
		if e.LabelOnly {
			checks = append(checks, entrances.Warn(LabelOnlyRisk([]string{e.Name}), LabelOnlyFix)...)
		} else if e.StoppedBy != "" {
			checks = append(checks, entrances.Pass(e.Name+" is stopped by "+e.StoppedBy)...)
		}
	}
	if len(checks) == 0 {
		return entrances.Pass("no port of the node has traffic now")
	}
	return checks
}

// LabelOnly names those that nothing but the exclusion label can stop.
func LabelOnly(all []api.PlannedEntrance) (names []string) {
	for _, e := range all {
		if e.LabelOnly {
			names = append(names, e.Name)
		}
	}
	return names
}

// LabelOnlyRisk says what a drain does to those.
func LabelOnlyRisk(names []string) string {
	return "nothing stops the traffic of " + step.List(names) + ", unless its balancer follows the exclusion label"
}

// LabelOnlyFix goes with LabelOnlyRisk.
const LabelOnlyFix = "if it does not, have it check GET /in-service, by default on port 10290"
