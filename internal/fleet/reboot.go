package fleet

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/control"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/node"
)

const pollInterval = 500 * time.Millisecond

// reboot is one node's way through a roll.
type reboot struct {
	*Roll
	member *Member
	began  time.Time
	// boot is the one that is to end, and request the value that asks for that.
	boot, request string
	// drainBy bounds a drain whose agent has died.
	drainBy time.Time
}

const (
	deleted       = "its Node was deleted before it was back"
	deletedAdvice = "See whether the machine could boot, and run this again to go on without it"
)

var errSkipped = errors.New("skipped")

func (b *reboot) run(ctx context.Context) error {
	for _, stage := range []func(context.Context) error{b.ask, b.awaitBoot, b.awaitRecovery} {
		if err := stage(ctx); errors.Is(err, errSkipped) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (b *reboot) show(phase Phase, message string) {
	b.update(b.member, func() {
		b.member.Phase, b.member.Message, b.member.Seconds = phase, message, time.Since(b.began).Round(time.Second).Seconds()
	})
}

// stop words the advice with NODE for the node's name.
func (b *reboot) stop(why, advice string) error {
	return Stop{b.member.Node, why + ". " + strings.ReplaceAll(advice, "NODE", b.member.Node)}
}

// get rides out an API server that is away, as it may be on the node that reboots.
func (b *reboot) get(ctx context.Context) (*corev1.Node, error) {
	for by := time.Now().Add(b.ReturnTimeout); ; {
		n, err := b.Client.Nodes.Get(ctx, "", b.member.Node)
		switch {
		case apierrors.IsNotFound(err) && b.boot != "":
			return nil, b.stop(deleted, deletedAdvice)
		case apierrors.IsNotFound(err):
			b.show(Skipped, "its Node has been deleted")
			return nil, errSkipped
		case err == nil, apierrors.IsForbidden(err), apierrors.IsUnauthorized(err), step.Passed(by), !step.Pause(ctx, nil, pollInterval):
			return n, err
		}
	}
}

// ask makes the request, unless an earlier roll's is being carried out.
func (b *reboot) ask(ctx context.Context) error {
	n, err := b.get(ctx)
	if err != nil {
		return err
	}
	marked := api.RollMarkIn(n.Annotations).Boot
	b.boot, b.request, b.drainBy = n.Status.NodeInfo.BootID, n.Annotations[api.DrainAnnotation], time.Now().Add(time.Hour)
	switch {
	case b.member.begun && marked != b.boot:
		b.boot = marked
		return nil
	case b.member.begun && requestOf(n) == nil && isGoingDown(n):
		b.show(Skipped, released)
		return errSkipped
	case isRebootRequested(n) && (!hasEndedBadly(n) || isGoingDown(n)):
		return nil
	case requestOf(n) != nil && !isRebootRequested(n):
		b.show(Skipped, "somebody has drained it, and a reboot would put it back in service")
		return errSkipped
	}
	b.show(Draining, "asking its agent")
	terms, err := b.terms(ctx, n.Name)
	switch {
	case ctx.Err() != nil || errors.Is(err, control.ErrDenied):
		return err
	case err != nil:
		return b.stop(err.Error(), "Mend that and run this again, or add --skip NODE")
	case b.Selection.IfRequired && !terms.Required:
		b.show(Skipped, notRequired)
		return errSkipped
	case terms.HeldBy != "":
		b.show(Skipped, "it is out of service, as "+terms.HeldBy)
		return errSkipped
	case terms.Refused != "":
		return b.stop("it is not rebooted, as "+terms.Refused, "Change that and run this again, or add --skip NODE")
	case b.boot == "":
		return b.stop("its Node has no boot ID", "See that kubelet runs on NODE")
	}
	if err := b.stopIfControlPlaneIsShort(ctx); err != nil {
		return err
	}
	if err := b.confirmLock(ctx); err != nil {
		return err
	}
	// A requested drain comes first, and then the shutdown's.
	b.drainBy = time.Now().Add(2*time.Duration(terms.TimeoutSeconds)*time.Second + time.Minute)
	b.request = *(&api.Request{ID: control.NewID(), Reboot: b.boot}).Value()
	return b.annotate(ctx, n.Name, map[string]*string{api.DrainAnnotation: &b.request, api.RollAnnotation: api.RollMark{ID: b.id, Boot: b.boot}.Value()})
}

func hasEndedBadly(n *corev1.Node) bool {
	outcome := api.Outcome(strings.ToLower(node.Condition(n, api.ConditionDraining).Reason))
	return outcome == api.Incomplete || outcome == api.Failed || outcome == api.Skipped
}

func isGoingDown(n *corev1.Node) bool {
	return node.Condition(n, api.ConditionDrained).Status == corev1.ConditionTrue || node.IsLeaving(n) || !node.IsReady(n)
}

const notBackAdvice = "Look at the machine, and for an Event RebootFailed. Run this again once NODE is back, or after `nodeagent release NODE` to go on without it"

func (b *reboot) awaitBoot(ctx context.Context) error {
	var returnBy time.Time
	for {
		n, err := b.get(ctx)
		if err != nil || n.Status.NodeInfo.BootID != b.boot {
			return err
		}
		switch draining := node.Condition(n, api.ConditionDraining); {
		case n.Annotations[api.DrainAnnotation] != b.request && !isGoingDown(n):
			return b.stop("somebody has withdrawn or replaced the request", "Run this again to go on")
		case draining.Status == corev1.ConditionTrue && node.IsReady(n):
			returnBy = time.Time{}
			b.show(Draining, waitingIn(draining.Message))
		case isGoingDown(n):
			if b.show(Rebooting, "waiting for a new boot"); returnBy.IsZero() {
				returnBy = time.Now().Add(b.ReturnTimeout)
			}
		case hasEndedBadly(n) && b.isOurs(ctx):
			return b.stop("its drain ended "+draining.Message,
				"It was not rebooted, and stays out. See `nodeagent report NODE`, then run this again, or `nodeagent undo NODE`")
		}
		switch {
		case !returnBy.IsZero() && step.Passed(returnBy):
			return b.stop(fmt.Sprint("it has not booted again within ", b.ReturnTimeout), notBackAdvice)
		case returnBy.IsZero() && step.Passed(b.drainBy):
			return b.stop("its agent has not finished the drain", "See `nodeagent status NODE`, and run this again")
		case !step.Pause(ctx, nil, pollInterval):
			return ctx.Err()
		}
	}
}

// waitingIn drops the reason and the deadline, with which the condition's message starts.
func waitingIn(message string) string {
	_, steps, _ := strings.Cut(message, "at the latest; ")
	return steps
}

// isOurs tells the end of this request's drain from that of one before, which the condition may still show.
func (b *reboot) isOurs(ctx context.Context) bool {
	answer, err := b.Ask(ctx, b.member.Node, control.Question{Kind: control.AskStatus})
	return err == nil && answer.Status.Request == b.request && answer.Status.State == api.Out && answer.Status.Outcome != api.Drained
}

func (b *reboot) isReleased(ctx context.Context) bool {
	n, err := b.Client.Nodes.Get(ctx, "", b.member.Node)
	return err == nil && api.RollMarkIn(n.Annotations).Boot == api.RollReleased
}

func (b *reboot) awaitRecovery(ctx context.Context) error {
	var last *api.Drain
	for booted, waiting := time.Now(), "its agent"; waiting != ""; {
		b.show(Recovering, "waiting for "+waiting)
		answer, err := b.Ask(ctx, b.member.Node, control.Question{Kind: control.AskStatus})
		if err == nil {
			answer.Status.NotReady = false // the agent waits for that itself, until somebody releases the node
			waiting, last = answer.Status.NotBack(), answer.Status.Last
		} else if b.isReleased(ctx) {
			b.show(Skipped, released)
			return errSkipped
		}
		switch {
		case waiting == "":
		case errors.Is(err, node.ErrNoNode):
			return b.stop(deleted, deletedAdvice)
		case control.IsFinal(err):
			return err
		case time.Since(booted) > b.ReturnTimeout:
			return b.stop(fmt.Sprintf("it has booted, and after %s is still waiting for %s", b.ReturnTimeout, waiting),
				"See `nodeagent status NODE`, and run this again once that is mended, or after `nodeagent release NODE`")
		case !step.Pause(ctx, nil, pollInterval):
			return ctx.Err()
		}
	}
	if err := b.annotate(ctx, b.member.Node, map[string]*string{api.RollAnnotation: api.RollMark{ID: b.id, Boot: api.RollDone}.Value()}); err != nil {
		return err
	}
	if last != nil && last.Outcome != api.Drained {
		return b.stop("it is back, but its shutdown ended "+last.Summary(), "See `nodeagent report NODE`, and run this again to go on")
	}
	b.show(Done, "")
	return nil
}
