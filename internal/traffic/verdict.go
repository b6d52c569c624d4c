// Package traffic decides when an entrance has drained: it was removed from its balancers, nothing
// new arrives, and nothing is in use.
package traffic

import (
	"cmp"
	"fmt"
	"net/netip"
	"time"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/disconnect"
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
)

// KubeProxySettle is the longest that kube-proxy is taken to send to a pod that has left a Service.
const KubeProxySettle = 10 * time.Second

// gapsOfProof is how many usual gaps of silence count as proof. Random arrivals leave so long a
// gap by chance about twice in a billion times.
const gapsOfProof = 20

// These bound the wait past the settle time: see steadyUntil.
const (
	gapsOfLook                = 5
	longestLook, longestProof = 30 * time.Second, time.Minute
)

// busyGap is shorter than the gaps that a few scrapers leave between them.
const busyGap = 3 * time.Second

// Entrance is an entrance, and what is known of its removal.
type Entrance struct {
	// Name is shown to people, and tells entrances apart.
	Name  string
	Flows []conntrack.Watch
	// RemovedAt is when the balancers let go of it. Zero means that they have not.
	RemovedAt time.Time
	// Settle is the longest that they are known to go on sending.
	Settle time.Duration
	// DrainedAt is when an earlier drain found it drained. That stands until something arrives.
	DrainedAt time.Time
	// IgnoreFrom are sources whose flows are neither arrivals nor in use.
	IgnoreFrom []netip.Addr
	// Checkers are balancers that have let go of it, so that what they send after Settle is a health check.
	Checkers []netip.Addr

	// port is the node's own, for one of its entrances.
	port uint16
	// service is set for a Service's port on the node.
	service *kubeproxy.Service
	// neverUsed means that nobody had dialled that when the drain began, and no known balancer targets it.
	neverUsed bool
	// stays means that it is left in its balancers, and unlisted that it stands in for Services that are not known.
	stays, unlisted bool
	// podPort is set for a port that only a pod names, which is an entrance only if it is used.
	podPort *kubeproxy.PodPort
	// keepUntil has it watched even when nobody asks, as traffic may come back.
	keepUntil time.Time
	pool      *disconnect.Pool
	request   Request
}

func (e Entrance) settledAt() time.Time { return e.RemovedAt.Add(e.Settle) }

// Verdict is what the readings say of an entrance.
type Verdict struct {
	// QuietSince is when it was proved that nothing new arrives. Zero means not yet.
	QuietSince time.Time
	// Drained means quiet with nothing in use, in two readings in a row.
	Drained bool
	InUse   int
	// Ongoing counts those in use that are in one request, upload or download, as opposed to one after another.
	Ongoing int
	// Asked counts the connections whose clients were asked to leave, and Reset those that broke in the attempt.
	Asked, Reset int
	// Spare counts those in use that are only left over in a pool, so that closing them cuts nothing.
	Spare int
	// Busy means that new connections are arriving faster than any poll's.
	Busy bool
	// OnlyLocal means that it is a pod with a Local Service, and all its clients have come by the node's ports for that.
	OnlyLocal bool
	// Read means that a reading has included the entrance.
	Read bool
	// Late counts the arrivals after the settle time, if they are more than a sparse poll. LateFrom sent the newest.
	Late     int
	LateFrom netip.Addr
	// Unseen says why the table may not show the entrance's traffic, and completes "as ...".
	Unseen, UnseenFix string
	// LastUsed is the latest arrival or payload. Zero means that none was seen.
	LastUsed time.Time
	// Waiting completes "waiting for ...", and Detail has the figures, until it is drained.
	Waiting, Detail string

	// unused means that it has turned out to be no entrance.
	unused      bool
	lastArrival time.Time
}

// Traffic is the verdict as evidence for the ledger, if whatever is in use now were cut.
func (v Verdict) Traffic() ledger.Traffic {
	return ledger.Traffic{Quiet: !v.QuietSince.IsZero(), Late: v.Late, LateFrom: v.LateFrom, Cut: v.InUse + v.Reset, Unseen: v.Unseen, UnseenFix: v.UnseenFix}
}

// reopened keeps what holds whenever the entrance was removed.
func (v Verdict) reopened() Verdict {
	v.QuietSince, v.Drained, v.Late, v.LateFrom, v.Waiting, v.Detail = time.Time{}, false, 0, netip.Addr{}, "new connections to stop", ""
	return v
}

// evidence is one reading of one entrance.
type evidence struct {
	conntrack.Summary
	at time.Time
	// provedAt, if set, is when a trial will have shown that new connections go elsewhere.
	provedAt time.Time
	blindness
}

// blindness is why the table may not show an entrance's traffic, so that silence proves nothing.
type blindness struct {
	why, fix string
	// unread means that there is no table, and bypassed that the data plane may not use it.
	unread, bypassed bool
}

func (b blindness) blind() bool { return b.why != "" }

// quietAt returns when the entrance counts as quiet if nothing more arrives.
func quietAt(entrance Entrance, seen evidence, floor time.Duration) time.Time {
	if !seen.blind() && seen.LastArrival.Before(entrance.DrainedAt) {
		return entrance.RemovedAt
	}
	limit := later(entrance.settledAt(), steadyUntil(entrance, seen, floor))
	if !seen.blind() && !seen.provedAt.IsZero() && seen.provedAt.Before(limit) {
		limit = seen.provedAt
	}
	if seen.blind() || seen.UsualGap == 0 {
		return limit
	}
	// A silence that began before the removal was not caused by it, and traffic may resume.
	pause := max(seen.UsualPause, entrance.RemovedAt.Sub(seen.LastArrival))
	window := max(gapsOfProof*seen.UsualGap, 2*pause, floor)
	if at := later(seen.LastArrival, entrance.RemovedAt).Add(window); at.Before(limit) {
		return at
	}
	return limit
}

// steadyUntil is how long steady arrivals hold an entrance, even past its settle time. If they came after
// that time, the full silence is needed. If they went on for a third of it, a shorter one shows whether they stop.
func steadyUntil(entrance Entrance, seen evidence, floor time.Duration) time.Time {
	switch {
	case seen.LastSteady.IsZero(), seen.LastArrival.Before(entrance.RemovedAt.Add(entrance.Settle / 3)):
		return time.Time{}
	case seen.isLate(entrance):
		return seen.LastSteady.Add(max(min(max(gapsOfProof*seen.UsualGap, 2*seen.UsualPause), longestProof), floor))
	}
	return seen.LastSteady.Add(max(min(max(gapsOfLook*seen.UsualGap, 2*seen.UsualPause), longestLook), floor))
}

// isLate reports whether more than a sparse poll has arrived after the settle time.
func (e evidence) isLate(entrance Entrance) bool {
	return e.Late > 0 && e.LastSteady.After(entrance.settledAt())
}

// judge needs the last verdict because a dump is not atomic, and one alone can miss a flow.
func judge(entrance Entrance, seen evidence, floor time.Duration, last Verdict) Verdict {
	if seen.isUnused(entrance) {
		if !last.unused {
			return Verdict{Read: true, QuietSince: seen.at, unused: true}
		}
		return Verdict{Read: true, QuietSince: cmp.Or(last.QuietSince, seen.at), Drained: true, unused: true}
	}
	verdict := Verdict{Read: true, InUse: seen.InUse, Ongoing: seen.Ongoing, Unseen: seen.why, UnseenFix: seen.fix, LastUsed: later(seen.LastArrival, seen.LastPayload)}
	verdict.lastArrival = seen.LastArrival
	verdict.OnlyLocal = len(entrance.Flows) > 0 && len(entrance.Flows[0].Fronts) > 0 && !seen.Bypassed
	verdict.Busy = seen.UsualGap > 0 && seen.UsualGap < busyGap && seen.at.Sub(seen.LastArrival) < 2*busyGap
	inUse := fmt.Sprintf("%d in use", seen.InUse)
	if entrance.RemovedAt.IsZero() {
		verdict.Waiting, verdict.Detail = "its removal from the balancers", inUse
		return verdict
	}
	if seen.isLate(entrance) {
		verdict.Late, verdict.LateFrom = seen.Late, seen.SteadyFrom
	}
	if quiet := quietAt(entrance, seen, floor); seen.at.Before(quiet) {
		verdict.Waiting = "new connections to stop"
		if seen.blind() || seen.UsualGap == 0 {
			verdict.Waiting = fmt.Sprintf("the balancers' settle time of %s, as no traffic is seen to judge by", entrance.Settle)
		}
		verdict.Detail = fmt.Sprintf("%s, quiet in %s", inUse, quiet.Sub(seen.at).Round(time.Second))
		if verdict.Late > 0 {
			verdict.Waiting = fmt.Sprintf("new connections from %s to stop", verdict.LateFrom)
			verdict.Detail += fmt.Sprintf(", %d after the settle time, the last from %s", verdict.Late, verdict.LateFrom)
		}
		return verdict
	}
	verdict.QuietSince = last.QuietSince
	if last.QuietSince.IsZero() {
		verdict.QuietSince = seen.at
	}
	verdict.Drained = seen.InUse == 0 && last.InUse == 0 && !last.QuietSince.IsZero()
	switch {
	case seen.InUse > 0:
		verdict.Waiting, verdict.Detail = "open connections to end", inUse
	case !verdict.Drained: // the one reading that confirms deserves no text of its own
		verdict.Waiting, verdict.Detail = last.Waiting, last.Detail
	}
	return verdict
}

// merge adds up the addresses of one entrance. It takes the busiest one's rate, which errs on the slow side.
func merge(summaries []conntrack.Summary) conntrack.Summary {
	var sum conntrack.Summary
	for _, s := range summaries {
		sum.InUse += s.InUse
		sum.Ongoing += s.Ongoing
		sum.Idle += s.Idle
		sum.Checks += s.Checks
		sum.Late += s.Late
		sum.Hidden, sum.Bypassed = sum.Hidden || s.Hidden, sum.Bypassed || s.Bypassed
		sum.Arrivals += s.Arrivals
		sum.LastArrival = later(sum.LastArrival, s.LastArrival)
		sum.LastPayload = later(sum.LastPayload, s.LastPayload)
		if s.UsualGap > 0 && (sum.UsualGap == 0 || s.UsualGap < sum.UsualGap) {
			sum.UsualGap, sum.UsualPause = s.UsualGap, s.UsualPause
		}
		if s.LastSteady.After(sum.LastSteady) {
			sum.LastSteady, sum.SteadyFrom = s.LastSteady, s.SteadyFrom
		}
	}
	return sum
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
