package node

import (
	"log/slog"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestFlushWaitsForEveryEventSoFar(t *testing.T) {
	api := &nodeAPI{own: readyNode("n1")}
	events := StartEvents(t.Context(), api.start(t).client, "n1", slog.New(slog.DiscardHandler))
	for sent := 1; sent <= 50; sent++ {
		events.OnNode(corev1.EventTypeNormal, "Draining", "now")
		events.Flush(t.Context())
		if len(api.events) != sent {
			t.Fatalf("%d of %d Events have arrived", len(api.events), sent)
		}
	}
	if about := api.events[0].InvolvedObject; about.Kind != "Node" || about.UID != "n1" {
		t.Errorf("kubectl would not find an Event about %+v", about)
	}
}

func TestEventsAreDroppedAndNeverWaitedFor(t *testing.T) {
	api := &nodeAPI{own: readyNode("n1")}
	events := StartEvents(t.Context(), api.start(t).client, "n1", slog.New(slog.DiscardHandler))
	api.mu.Lock()
	for range 1000 {
		events.OnNode(corev1.EventTypeNormal, "Draining", "now")
	}
	api.mu.Unlock()
	if events.Flush(t.Context()); len(api.events) > cap(events.queue)+1 {
		t.Errorf("%d Events were kept", len(api.events))
	}
}
