package pods

import (
	"net/http"
	"testing"
	"time"
)

func TestMembersGoOneAtATimeEvenIfClaimsCannotBeRead(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployDB(here, here, there)
		w.fail("GET persistentvolumeclaims", http.StatusForbidden)
		w.move(time.Second)
		w.remove("db-1")
		w.add("db-1", there, member, notReady)
		w.move(time.Minute)
		w.wantStopped("db-1")
		w.edit("db-1", becomesReady)
		w.move(time.Second)
		w.wantStopped("db-1", "db-0")
	})
}

func TestMemberThatGoesLastDoesNotDeadlockItsSet(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployDB(here, here)
		w.edit("db-1", annotated("karpenter.sh/do-not-disrupt", "true"))
		w.move(5 * time.Second)
		w.wantStopped("db-0")
	})
}

func TestPinnedMembersGoLastAndOnlyOneOfThem(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployDB(here, here, here)
		w.pin("db-1", "db-2")
		w.move(time.Second)
		w.wantStopped("db-0")
		w.remove("db-0")
		w.add("db-0", there, member)
		w.move(time.Second)
		w.remove("db-2")
		w.move(time.Second)
		w.wantStopped("db-0", "db-2")
		w.wantDone()
	})
}

func TestPinnedMemberDoesNotWaitForOneEvictedBeforeARestart(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployDB(here, "")
		w.pin("db-0", "db-1")
		w.edit("db-1", unschedulable)
		w.move(5 * time.Second)
		w.wantStopped()
		w.wantDone()
	})
}

func TestNoMemberGoesOnTheWordOfAStaleCache(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployDB(here, there, there)
		w.api.freezeCache()
		w.remove("db-2")
		w.move(5 * time.Second)
		w.wantStopped()
	})
}
