package healthcheck

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	relayFile = "in-service.lock"
	// relayTime bounds the wait for a successor, and is how recent a check must be to be worth it.
	relayTime = time.Minute
)

// A Relay hands /in-service from one keeper to the next. A DaemonSet starts the new pod first only
// in an update of one that is Ready. Each keeper that answers holds a shared lock on a file.
type Relay struct {
	marker  Marker
	path    string
	checked atomic.Pointer[time.Time]

	file     *os.File
	stopping time.Time
}

// NewRelay answers as the marker does.
func NewRelay(marker Marker, runDir string) *Relay {
	return &Relay{marker: marker, path: filepath.Join(runDir, relayFile)}
}

func (r *Relay) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	r.checked.Store(new(time.Now()))
	r.marker.ServeHTTP(w, request)
}

// Join tells a predecessor that this keeper answers. If that fails, the predecessor waits out its time.
func (r *Relay) Join() {
	if file, err := os.OpenFile(r.path, os.O_RDONLY|os.O_CREATE, 0o600); err == nil {
		r.file = file
		_ = unix.Flock(int(file.Fd()), unix.LOCK_SH)
	}
}

// AwaitsSuccessor is for a keeper that is to stop. It is true while that would fail a balancer's check.
func (r *Relay) AwaitsSuccessor() bool {
	if r.stopping.IsZero() {
		r.stopping = time.Now()
	}
	checked := r.checked.Load()
	if r.file == nil || checked == nil || time.Since(*checked) > relayTime || time.Since(r.stopping) > relayTime || r.marker.IsSet() {
		return false
	}
	// An uninstall removes the file.
	if _, err := os.Stat(r.path); err != nil {
		return false
	}
	// Another keeper that is stopping holds the lock only for a moment.
	for range 3 {
		err := unix.Flock(int(r.file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if _ = unix.Flock(int(r.file.Fd()), unix.LOCK_UN); !errors.Is(err, unix.EWOULDBLOCK) {
			return true
		}
		time.Sleep(10 * time.Millisecond)
	}
	return false
}
