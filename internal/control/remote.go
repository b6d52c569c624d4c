package control

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/drain/turn"
	"github.com/nodeagent/nodeagent/internal/kube"
	ownnode "github.com/nodeagent/nodeagent/internal/node"
)

// Remote is an agent that is reached through its Node. It needs only get and patch on that Node.
type Remote struct {
	Cluster
	Name string
}

// Node implements Agent.
func (r Remote) Node() string { return r.Name }

// NewID returns a name that no other command will choose.
func NewID() string { return strings.ToLower(rand.Text()[:10]) }

func (r Remote) get(ctx context.Context) (*corev1.Node, error) {
	node, err := r.Client.Nodes.Get(ctx, "", r.Name)
	return node, explain(err, "get", r.Name)
}

func (r Remote) annotate(ctx context.Context, changes annotations) (*corev1.Node, error) {
	node, err := r.Client.Nodes.Patch(ctx, "", r.Name, kube.Patch{Metadata: kube.MetadataPatch{Annotations: changes}})
	return node, explain(err, "patch", r.Name)
}

// remove also runs after Ctrl-C. What it misses, the agent clears away.
func (r Remote) remove(ctx context.Context, keys ...string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	changes := annotations{}
	for _, key := range keys {
		changes[key] = nil
	}
	_, _ = r.annotate(ctx, changes)
}

// Ask implements Agent.
func (r Remote) Ask(ctx context.Context, question Question) (Answer, error) {
	value, err := json.Marshal(question)
	if err != nil {
		return Answer{}, err
	}
	id := NewID()
	node, err := r.annotate(ctx, annotations{askPrefix + id: new(string(value))})
	if err == nil || ctx.Err() != nil {
		defer r.remove(ctx, askPrefix+id, answerPrefix+id)
	}
	for began := time.Now(); err == nil; node, err = r.get(ctx) {
		if packed, answered := node.Annotations[answerPrefix+id]; answered {
			answer, err := unpack(packed)
			if err != nil {
				return Answer{}, err
			}
			return answer.checked(question.Kind)
		}
		_, unseen := node.Annotations[askPrefix+id]
		switch waited := time.Since(began); {
		case unseen && waited > noticeWithin:
			return Answer{}, r.whySilent(ctx, node)
		case waited > answerWithin+noticeWithin:
			return Answer{}, fmt.Errorf("the agent on %s took the question and gave no answer: try again", r.Name)
		default:
			step.Pause(ctx, nil, min(max(waited/2, pollInterval/5), pollInterval))
		}
	}
	return Answer{}, err
}

// SetRequest implements Agent.
func (r Remote) SetRequest(ctx context.Context, request *api.Request) error {
	_, err := r.annotate(ctx, annotations{api.DrainAnnotation: request.Value()})
	return err
}

// Report implements Agent.
func (r Remote) Report(ctx context.Context) (*api.Drain, api.History, error) {
	node, err := r.get(ctx)
	if err != nil {
		return nil, nil, err
	}
	last, err := lastDrainOf(node)
	return last, historyOf(node), err
}

// Watch implements Agent. Somebody who may only read the Node gets what its conditions say.
func (r Remote) Watch(ctx context.Context, visit func(api.Status) bool) error {
	w := remoteWatch{Remote: r, key: watchPrefix + NewID(), node: new(corev1.Node)}
	node, err := w.renew(ctx)
	if errors.Is(err, ErrDenied) {
		return r.watchConditions(ctx, visit)
	}
	if err == nil || ctx.Err() != nil {
		defer w.leave(ctx)
	}
	if err != nil {
		return err
	}
	// A status that is there already may be from an agent that has gone.
	w.node, w.packed = node, node.Annotations[statusAnnotation]
	for step.Pause(ctx, nil, pollInterval) {
		err := w.poll(ctx)
		switch {
		case ctx.Err() != nil:
		case w.last.at.IsZero() && err != nil:
			return err
		case w.last.at.IsZero():
		case errors.Is(err, ownnode.ErrNoNode):
			return sentence{ownnode.ErrNoNode, "the Node " + r.Name + " has been deleted, so its agent can be followed only on the machine"}
		default:
			if w.last.Stale = ""; err != nil {
				w.last.Stale = err.Error()
			}
			if !visit(w.last.now()) {
				return nil
			}
		}
	}
	return ctx.Err()
}

type remoteWatch struct {
	Remote
	key      string
	renewals int
	renewed  time.Time
	// awaited is when the agent came to owe a status. Zero means that it owes none.
	awaited time.Time
	silence error
	node    *corev1.Node
	packed  string
	last    heard
}

func (w *remoteWatch) renew(ctx context.Context) (*corev1.Node, error) {
	w.renewals++
	node, err := w.annotate(ctx, annotations{w.key: new(strconv.Itoa(w.renewals))})
	if err == nil {
		if w.renewed = time.Now(); w.awaited.IsZero() {
			w.awaited = w.renewed
		}
	}
	return node, err
}

// poll returns why the last status is not to be trusted, if it is not.
func (w *remoteWatch) poll(ctx context.Context) error {
	read := w.get
	if time.Since(w.renewed) > renewEvery {
		read = w.renew
	}
	node, err := read(ctx)
	if err != nil {
		return err
	}
	w.node = node
	if packed := node.Annotations[statusAnnotation]; packed != "" && packed != w.packed {
		answer, err := unpack(packed)
		if err == nil {
			answer, err = answer.checked(AskStatus)
		}
		if err != nil {
			return err
		}
		w.packed, w.last, w.awaited, w.silence = packed, heard{*answer.Status, time.Now()}, time.Time{}, nil
	}
	drain, _ := lastDrainOf(node)
	w.last.takeIn(drain)
	if w.silence == nil && !w.awaited.IsZero() && time.Since(w.awaited) > noticeWithin {
		w.silence = w.whySilent(ctx, node)
	}
	return w.silence
}

// leave takes the status along if nobody else is watching, as the agent may have gone.
func (w *remoteWatch) leave(ctx context.Context) {
	for key := range w.node.Annotations {
		if strings.HasPrefix(key, watchPrefix) && key != w.key {
			w.remove(ctx, w.key)
			return
		}
	}
	w.remove(ctx, w.key, statusAnnotation)
}

func (r Remote) watchConditions(ctx context.Context, visit func(api.Status) bool) error {
	for {
		status, err := r.FromConditions(ctx)
		if err != nil || !visit(status) {
			return err
		}
		if !step.Pause(ctx, nil, conditionsInterval) {
			return ctx.Err()
		}
	}
}

const conditionsInterval = 2 * time.Second

// FromConditions is the status for somebody who may not ask the agent.
func (r Remote) FromConditions(ctx context.Context) (api.Status, error) {
	node, err := r.get(ctx)
	if err != nil {
		return api.Status{}, err
	}
	status := statusOf(node, r.agentPods(ctx, r.Name).on(r.Name))
	status.Stale = "this is from the Node's conditions, as the live view needs the permission to patch the Node"
	status.Last, _ = lastDrainOf(node)
	return status, nil
}

// FreeTurn takes the turn from a node that went down with one, and reports whether it had.
// Its request to reboot goes too, and a roll that has seen it boot no longer waits for it.
func (r Remote) FreeTurn(ctx context.Context) (had bool, err error) {
	node, err := r.get(ctx)
	if err != nil {
		return false, err
	}
	if request, _ := api.ParseRequest(node.Annotations[api.DrainAnnotation]); request != nil && request.Reboot != "" {
		if had, err = true, r.SetRequest(ctx, nil); err != nil {
			return true, err
		}
	}
	if mark := api.RollMarkIn(node.Annotations); mark.IsOpen() && mark.Boot != node.Status.NodeInfo.BootID {
		mark.Boot, had = api.RollReleased, true
		if _, err := r.annotate(ctx, annotations{api.RollAnnotation: mark.Value()}); err != nil {
			return true, err
		}
	}
	kept, err := turn.Kept(ctx, r.Client.Leases, "")
	lease := kept[r.Name]
	if lease == nil {
		return had, err
	}
	return true, (&kube.LeaseHolder{API: r.Client.Leases, Namespace: lease.Namespace}).Release(ctx, lease)
}
