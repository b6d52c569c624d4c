// Package host deals with the machine itself: its files, its sysctls and its kubelet.
package host

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	lockFile = "agent.lock"
	// recordSize is fixed, so that one write replaces the whole record.
	recordSize = 1024
)

// ErrTaken means that another agent holds the InstanceLock.
var ErrTaken = errors.New("another agent is active on this node")

// Holder is what the agent that holds the InstanceLock tells the others.
type Holder struct {
	Version string `json:"version"`
	// Listen is the address of its health checks.
	Listen string `json:"listen"`
	// Drains means that it answers a shutdown with a drain.
	Drains bool `json:"drains"`
	// Locked means that it holds a shutdown lock.
	Locked bool `json:"locked"`
}

// InstanceLock lets one agent act on a node at a time. There are two during an update, and where a host has
// both the unit and the pod. It is a flock on a file in the run directory, which the kernel frees when its holder dies.
type InstanceLock struct {
	path  string
	file  *os.File
	taken bool
}

// NewInstanceLock returns an InstanceLock that is not taken yet.
func NewInstanceLock(runDir string) *InstanceLock {
	return &InstanceLock{path: filepath.Join(runDir, lockFile)}
}

// Take returns ErrTaken at once if another agent holds the lock.
func (l *InstanceLock) Take() (err error) {
	if l.file == nil {
		if err := os.MkdirAll(filepath.Dir(l.path), 0o700); err != nil {
			return err
		}
		if l.file, err = os.OpenFile(l.path, os.O_RDWR|os.O_CREATE, 0o600); err != nil {
			return err
		}
	}
	switch err := unix.Flock(int(l.file.Fd()), unix.LOCK_EX|unix.LOCK_NB); {
	case errors.Is(err, unix.EWOULDBLOCK):
		return ErrTaken
	case err != nil:
		return &fs.PathError{Op: "flock", Path: l.path, Err: err}
	}
	// An uninstall may have removed the file, and nobody would see a lock on that one.
	if !isAt(l.file, l.path) {
		l.Leave()
		return ErrTaken
	}
	l.taken = true
	return nil
}

// Publish is best effort: a reader that finds no record gets the zero Holder.
func (l *InstanceLock) Publish(holder Holder) {
	if text, _ := json.Marshal(holder); l.taken && len(text) < recordSize {
		_, _ = l.file.WriteAt(append(text, make([]byte, recordSize-len(text))...), 0)
	}
}

// Leave releases the lock if it was taken, and closes the file.
func (l *InstanceLock) Leave() {
	if l.taken {
		_ = l.file.Truncate(0)
	}
	if l.file != nil {
		_ = l.file.Close()
	}
	l.file, l.taken = nil, false
}

// Peek returns the record of the agent that holds the lock, or of one that died holding it.
func Peek(runDir string) (holder Holder, alive bool) {
	file, err := os.Open(filepath.Join(runDir, lockFile))
	if err != nil {
		return Holder{}, false
	}
	defer file.Close()
	if json.NewDecoder(io.LimitReader(file, recordSize)).Decode(&holder) != nil {
		holder = Holder{}
	}
	return holder, errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)
}
