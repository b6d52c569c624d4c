package host

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func wantTake(t *testing.T, p *InstanceLock, want error) {
	t.Helper()
	if err := p.Take(); !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func TestOneAgentAtATime(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	first, second := NewInstanceLock(dir), NewInstanceLock(dir)
	wantTake(t, first, nil)
	wantTake(t, second, ErrTaken)
	first.Publish(Holder{Version: "a long version", Locked: true})
	first.Publish(Holder{Version: "1", Drains: true})
	second.Publish(Holder{Version: "2"})
	if holder, alive := Peek(dir); !alive || holder != (Holder{Version: "1", Drains: true}) {
		t.Errorf("got %+v, %t", holder, alive)
	}

	first.Leave()
	if holder, alive := Peek(dir); alive || holder != (Holder{}) {
		t.Errorf("after Leave: got %+v, %t", holder, alive)
	}
	wantTake(t, second, nil)
	second.Publish(Holder{Drains: true})
	_ = second.file.Close() // as the kernel does in a crash
	if holder, alive := Peek(dir); alive || !holder.Drains {
		t.Errorf("after a crash: got %+v, %t", holder, alive)
	}
}

func TestALockOnARemovedFileDoesNotCount(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	uninstaller, waiting, newcomer := NewInstanceLock(dir), NewInstanceLock(dir), NewInstanceLock(dir)
	wantTake(t, uninstaller, nil)
	wantTake(t, waiting, ErrTaken)
	if err := os.RemoveAll(dir); err != nil {
		t.Fatal(err)
	}
	uninstaller.Leave()
	wantTake(t, newcomer, nil)
	wantTake(t, waiting, ErrTaken)
	wantTake(t, waiting, ErrTaken)
	newcomer.Leave()
	wantTake(t, waiting, nil)
}
