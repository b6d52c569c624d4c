package aws

import (
	"log/slog"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/cloud/aws/awsclient"
	"github.com/nodeagent/nodeagent/internal/trigger"
	"github.com/nodeagent/nodeagent/test/awsfake"
)

func TestAListenerTellsOfATerminationAndCallsNoAPI(t *testing.T) {
	scenario(t, hookOnly, func(w *world) {
		asg := w.cloud.AddASG(awsfake.ASGOptions{Hooks: []awsfake.Hook{ourHook}})
		asg.Add(w.node)
		log := slog.New(slog.DiscardHandler)
		instance, _ := awsclient.ParseProviderID(w.node.ProviderID())
		client, err := awsclient.New(w.Context(), instance, log, w.cloud.HTTPClient().Transport)
		if err != nil {
			w.Fatal(err)
		}
		go Triggers(client, w.settings, true, log)[trigger.LifecycleHook].Watch(w.Context(), w)
		w.wait(0)
		asg.Terminate(w.node)
		w.wait(2 * time.Second)
		w.expect("withdraw", "notify").Release()
		w.wait(time.Minute)
		if calls, results := w.cloud.Calls(), w.node.HookResults(); len(calls) > 0 || len(results) != 1 || !results[0].TimedOut {
			w.Errorf("want no call, and the hook left to time out; got %v and %+v", calls, results)
		}
	})
}
