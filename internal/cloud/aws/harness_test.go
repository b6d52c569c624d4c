package aws

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeagent/nodeagent/internal/cloud/aws/awsclient"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/trigger"
	"github.com/nodeagent/nodeagent/test/awsfake"
)

// world is one instance on a fake clock, and what its agent has been told.
type world struct {
	*testing.T
	cloud    *awsfake.Cloud
	node     *awsfake.Instance
	settings config.AWS
	booted   time.Time
	stop     func()

	mu      sync.Mutex
	told    []string
	notices []trigger.Notice
	log     strings.Builder
}

func scenario(t *testing.T, settings config.AWS, run func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, cloud: awsfake.New(t, awsfake.Options{}), settings: settings, booted: time.Now().Add(-time.Hour), stop: func() {}}
		w.node = w.cloud.AddInstance(awsfake.InstanceOptions{})
		awsfake.Setenv(t, w.node.Env())
		run(w)
		w.stop()
	})
}

// start starts an agent in place of any that runs, and lets it take its first look.
func (w *world) start() {
	w.stop()
	w.told, w.notices = nil, nil
	ctx, cancel := context.WithCancel(w.Context())
	log := slog.New(slog.NewTextHandler(w, nil))
	instance, _ := awsclient.ParseProviderID(w.node.ProviderID())
	client, err := awsclient.New(ctx, instance, log, w.cloud.HTTPClient().Transport)
	if err != nil {
		w.Fatal(err)
	}
	var watching sync.WaitGroup
	for _, trigger := range triggers(client, w.settings, false, log, w.booted) {
		watching.Go(func() { trigger.Watch(ctx, w) })
	}
	w.stop = func() { cancel(); watching.Wait() }
	w.wait(0)
}

// wait takes the lock first. The test uses the world without it while all else is blocked, and this
// tells the race detector that it did so before whatever the clock now wakes.
func (w *world) wait(d time.Duration) {
	w.mu.Lock()
	w.mu.Unlock() //nolint:staticcheck // the order is the point
	time.Sleep(d)
	synctest.Wait()
}

func (w *world) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(line)
}

func (w *world) Notify(n trigger.Notice) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.told, w.notices = append(w.told, "notify"), append(w.notices, n)
}

func (w *world) Withdraw(trigger.Source) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.told = append(w.told, "withdraw")
}

// expect checks what the inbox was told since the last check, and returns the latest notice.
func (w *world) expect(want ...string) (latest trigger.Notice) {
	w.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Equal(w.told, want) {
		w.Fatalf("the inbox was told %q, want %q\n%s", w.told, want, &w.log)
	}
	if w.told = nil; len(w.notices) > 0 {
		latest = w.notices[len(w.notices)-1]
	}
	return latest
}

func (w *world) loggedOnce(text string) {
	w.Helper()
	if n := strings.Count(w.log.String(), text); n != 1 {
		w.Errorf("%q was logged %d times:\n%s", text, n, &w.log)
	}
}
