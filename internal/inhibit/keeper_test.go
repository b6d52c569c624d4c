package inhibit

import (
	"os"
	"testing"
	"time"
)

func TestKeeperCoversACrashAndOutlastsSIGTERM(t *testing.T) {
	h := newHost(t)
	terminate, exited := h.startKeeper(onlyEvents)
	a := h.readyAgent(quick)
	h.awaitHolders(AgentName, KeeperName)
	h.shutdown("poweroff")
	terminate()
	a.notified()
	a.crash()
	h.keepsHolders(KeeperName)

	n := h.startAgent(quick).notified()
	h.keepsHolders(KeeperName)
	n.Release()
	h.awaitHolders()
	awaitExit(t, exited)
}

func TestIdleKeeperMakesNoCallsAndExitsOnSIGTERM(t *testing.T) {
	h := newHost(t)
	h.readyAgent(quick).stop()
	terminate, exited := h.startKeeper(quick)
	h.keepsHolders(KeeperName)
	reads := h.count(&h.reads)
	time.Sleep(aWhile)
	if n := h.count(&h.reads) - reads; n != 0 {
		t.Errorf("%d calls while idle", n)
	}
	terminate()
	awaitExit(t, exited)
	h.awaitHolders()
}

func TestKeeperHoldsNothingWithoutAnAgent(t *testing.T) {
	h := newHost(t)
	dir := runDir(h.shared)
	check(t, dir.create())
	check(t, os.WriteFile(dir.path(presenceFile), []byte("an earlier boot"), 0o644))
	h.startKeeper(onlyEvents)
	h.keepsHolders()

	h.readyAgent(quick).stop()
	h.awaitHolders(KeeperName)
	check(t, StandDown(h.shared))
	h.awaitHolders()
}

func TestKeeperIgnoresTheReleaseOfAnEarlierShutdown(t *testing.T) {
	h := newHost(t)
	h.startKeeper(quick)
	a := h.readyAgent(quick)
	h.awaitHolders(AgentName, KeeperName)
	h.shutdown("poweroff")
	n := a.notified()
	a.PublishDeadline(time.Now())
	n.Release()
	a.crash()
	h.awaitHolders()

	h.cancel()
	h.awaitHolders(KeeperName)
	h.shutdown("poweroff")
	h.keepsHolders(KeeperName)
}

func TestKeeperLetsGoAfterTheDeadline(t *testing.T) {
	for _, when := range []string{"before the shutdown", "in the shutdown"} {
		t.Run("published "+when, func(t *testing.T) {
			h := newHost(t)
			h.startKeeper(quick)
			a := h.readyAgent(quick)
			h.awaitHolders(AgentName, KeeperName)
			deadline := time.Now().Add(3 * time.Second)
			if when == "before the shutdown" {
				a.PublishDeadline(deadline)
			}
			h.shutdown("poweroff")
			a.notified()
			if when == "in the shutdown" {
				a.PublishDeadline(deadline)
			}
			a.crash()
			h.awaitHolders()
			if early := time.Until(deadline.Add(quick.grace)); early > 0 {
				t.Errorf("let go %s early", early)
			}
		})
	}
}

func TestDeadlineOfAnEarlierDrainDoesNotFreeTheKeeper(t *testing.T) {
	h := newHost(t)
	h.startKeeper(quick)
	a := h.readyAgent(quick)
	h.awaitHolders(AgentName, KeeperName)
	a.PublishDeadline(time.Now())
	h.shutdown("poweroff")
	a.notified()
	h.keepsHolders(AgentName, KeeperName)
}

func TestKeeperDoesNotOutlastLogindsCap(t *testing.T) {
	h := newHost(t)
	h.rival("short.conf", 1)
	check(t, runDir(h.shared).announce())
	terminate, exited := h.startKeeper(quick)
	h.awaitHolders(KeeperName)
	began := h.shutdown("poweroff")
	terminate()
	awaitExit(t, exited)
	if held := time.Since(began); held < 990*time.Millisecond {
		t.Errorf("held for %s only", held)
	}
}

func TestReleaseFreesTheKeeperEvenIfItCannotBeWritten(t *testing.T) {
	h := newHost(t)
	h.startKeeper(quick)
	a := h.readyAgent(quick)
	h.awaitHolders(AgentName, KeeperName)
	check(t, os.MkdirAll(runDir(h.shared).path(agentFile)+"/in the way", 0o755))
	h.shutdown("poweroff")
	a.notified().Release()
	h.awaitHolders()
}

func TestKeeperDoesNotWaitOutTheCapForAnAgentThatWasStopped(t *testing.T) {
	h := newHost(t)
	h.startKeeper(quick)
	a := h.readyAgent(quick)
	h.awaitHolders(AgentName, KeeperName)
	a.stop()
	began := h.shutdown("poweroff")
	h.awaitHolders()
	if held := time.Since(began); held < (gracesForRestart-1)*quick.grace {
		t.Errorf("a restart of the agent had only %s", held)
	}
}
