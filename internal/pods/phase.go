package pods

import "time"

// phase is how far a pod has come.
type phase int

const (
	planning phase = iota
	awaitingConsent
	clearingReboot
	replacing
	finishingWork
	awaitingOrder
	drainingEntrances
	checkingBalancers
	keepingSessions
	leavingBalancers
	awaitingOtherPods
	leavingServices
	drainingTraffic
	closingIdle
	evicting
	stopping
	// givingBack is for a pod that is held back while a drain is being undone.
	givingBack
	done
)

// stage is what happens in one phase. It passes at once where it does not apply.
type stage struct {
	// do returns what the pod is waiting for, or nothing once it may go on to the next phase.
	do   func(*move, pass) (waiting string, err error)
	next phase
	// ends, if set, estimates for a forecast when the phase would end if it began at the given time.
	ends func(*Forecast, time.Duration, Timing) time.Duration
}

// wayOut takes a pod off the node. Until it is evicted, takeBack returns it to its Services,
// and giveBack to its ReplicaSet.
var wayOut = map[phase]stage{
	awaitingConsent:   {do: (*move).awaitConsent, next: replacing},
	replacing:         {do: (*move).replace, next: finishingWork},
	finishingWork:     {do: (*move).awaitWork, next: awaitingOrder},
	awaitingOrder:     {do: (*move).awaitOrder, next: drainingEntrances},
	drainingEntrances: {do: (*move).awaitNodeEntrances, next: checkingBalancers, ends: (*Forecast).entrancesEnd},
	checkingBalancers: {do: (*move).checkBalancers, next: keepingSessions},
	keepingSessions:   {do: (*move).keepStickyClients, next: leavingServices, ends: (*Forecast).sessionsEnd},
	leavingServices:   {do: (*move).leaveServices, next: drainingTraffic},
	drainingTraffic:   {do: (*move).awaitTraffic, next: evicting, ends: (*Forecast).trafficEnds},
	evicting:          {do: (*move).evict, next: stopping, ends: (*Forecast).containersEnd},
}

// wayToStay is for a pod that stays. It leaves its Services only if the machine goes.
var wayToStay = map[phase]stage{
	awaitingConsent:   {do: (*move).awaitConsent, next: clearingReboot},
	clearingReboot:    {do: (*move).clearReboot, next: checkingBalancers},
	checkingBalancers: {do: (*move).checkBalancers, next: keepingSessions},
	keepingSessions:   {do: (*move).keepStickyClients, next: leavingBalancers, ends: (*Forecast).sessionsEnd},
	leavingBalancers:  {do: (*move).leaveBalancers, next: finishingWork},
	finishingWork:     {do: (*move).awaitWork, next: awaitingOtherPods},
	awaitingOtherPods: {do: (*move).awaitLeavingPods, next: leavingServices},
	leavingServices:   {do: (*move).leaveServicesToStay, next: drainingTraffic},
	drainingTraffic:   {do: (*move).awaitTraffic, next: closingIdle, ends: (*Forecast).trafficEnds},
	closingIdle:       {do: (*move).closeIdle, next: done},
}

func (p Plan) way() map[phase]stage {
	if p.Method == Stay {
		return wayToStay
	}
	return wayOut
}

// startOver is the only way back. Each stage looks at the world afresh, so running it again is safe.
func (mv *move) startOver() {
	switch {
	case mv.phase == givingBack:
	case mv.plan.Method == "":
		mv.phase = planning
	default:
		mv.phase = awaitingConsent
	}
}
