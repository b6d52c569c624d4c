package inhibit

import (
	"os"
	"sync/atomic"

	"github.com/godbus/dbus/v5"
)

// lock is a logind delay lock. It may be dropped from any goroutine.
type lock struct{ file atomic.Pointer[os.File] }

func (l *lock) held() bool { return l.file.Load() != nil }

// replace closes the old lock only once the new one is in hand, so that there is no gap.
func (l *lock) replace(fd dbus.UnixFD) {
	if old := l.file.Swap(os.NewFile(uintptr(fd), "delay lock")); old != nil {
		_ = old.Close()
	}
}

// drop reports whether a lock was held.
func (l *lock) drop() bool {
	old := l.file.Swap(nil)
	if old != nil {
		_ = old.Close()
	}
	return old != nil
}
