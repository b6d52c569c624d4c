package node

import (
	"context"
	"log/slog"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeagent/nodeagent/internal/kube"
)

// Events writes Kubernetes Events in the background, so that none can delay a drain.
type Events struct {
	node  string
	log   *slog.Logger
	queue chan *corev1.Event
	// flush is taken only while the queue is empty and no write is in flight.
	flush chan struct{}
}

// StartEvents writes Events until ctx ends. When the API server cannot keep up, they are dropped.
func StartEvents(ctx context.Context, client *kube.Client, node string, log *slog.Logger) *Events {
	e := &Events{node: node, log: log, queue: make(chan *corev1.Event, 128), flush: make(chan struct{})}
	go func() {
		for {
			flush := e.flush
			if len(e.queue) > 0 {
				flush = nil
			}
			select {
			case <-ctx.Done():
				return
			case <-flush:
			case event := <-e.queue:
				if _, err := client.Events.Create(ctx, event.Namespace, event); err != nil {
					log.Debug("an Event was not written", "reason", event.Reason, "cause", err)
				}
			}
		}
	}()
	return e
}

// Flush waits until the Events so far have been sent, or ctx ends.
func (e *Events) Flush(ctx context.Context) {
	// The writer may have last looked at the queue before the newest Event. Its second look has not.
	for range 2 {
		select {
		case e.flush <- struct{}{}:
		case <-ctx.Done():
		}
	}
}

// OnNode records an Event that `kubectl describe node` shows. kind is Normal or Warning.
func (e *Events) OnNode(kind, reason, message string) {
	// kubelet too gives the Node's name as its UID, and kubectl looks for that.
	e.add(metav1.NamespaceDefault, corev1.ObjectReference{Kind: "Node", Name: e.node, UID: types.UID(e.node)}, kind, reason, message)
}

// Warn logs the message, and records it as a warning on the Node.
func (e *Events) Warn(reason, message string) {
	e.log.Warn(message)
	e.OnNode(corev1.EventTypeWarning, reason, message)
}

// WarnPod records a warning on a pod.
func (e *Events) WarnPod(pod *corev1.Pod, reason, message string) {
	about := corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
	e.add(pod.Namespace, about, corev1.EventTypeWarning, reason, message)
}

func (e *Events) add(namespace string, about corev1.ObjectReference, kind, reason, message string) {
	now := metav1.Now()
	select {
	case e.queue <- &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: namespace, GenerateName: "nodeagent-"},
		InvolvedObject: about,
		Type:           kind,
		Reason:         reason,
		Message:        message,
		Source:         corev1.EventSource{Component: "nodeagent", Host: e.node},
		FirstTimestamp: now,
		LastTimestamp:  now,
		Count:          1,
	}:
	default:
	}
}
