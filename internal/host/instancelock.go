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
	fileName = "agent.lock"
	// recordSize is fixed, so that one write replaces the whole record.
	recordSize = 1024
)

// ErrTaken means that another agent is on duty.
var ErrTaken = errors.New("another agent is on duty")

// Holder is what the agent on duty tells the others.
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

// NewInstanceLock returns a InstanceLock that is not taken yet.
func NewInstanceLock(runDir string) *InstanceLock {
	return &InstanceLock{path: filepath.Join(runDir, fileName)}
}

// Take does not wait: it returns ErrTaken.
func (p *InstanceLock) Take() (err error) {
	if p.file == nil {
		if err := os.MkdirAll(filepath.Dir(p.path), 0o700); err != nil {
			return err
		}
		if p.file, err = os.OpenFile(p.path, os.O_RDWR|os.O_CREATE, 0o600); err != nil {
			return err
		}
	}
	switch err := unix.Flock(int(p.file.Fd()), unix.LOCK_EX|unix.LOCK_NB); {
	case errors.Is(err, unix.EWOULDBLOCK):
		return ErrTaken
	case err != nil:
		return &fs.PathError{Op: "flock", Path: p.path, Err: err}
	}
	// An uninstall may have removed the file, and nobody would see a lock on that one.
	if !isAt(p.file, p.path) {
		p.Leave()
		return ErrTaken
	}
	p.taken = true
	return nil
}

// Publish is best effort: a reader that finds no record assumes the least.
func (p *InstanceLock) Publish(holder Holder) {
	if text, _ := json.Marshal(holder); p.taken && len(text) < recordSize {
		_, _ = p.file.WriteAt(append(text, make([]byte, recordSize-len(text))...), 0)
	}
}

// Leave gives up the duty, or the wait for it.
func (p *InstanceLock) Leave() {
	if p.taken {
		_ = p.file.Truncate(0)
	}
	if p.file != nil {
		_ = p.file.Close()
	}
	p.file, p.taken = nil, false
}

// Peek returns the record of the agent on duty, or of one that died there.
func Peek(runDir string) (holder Holder, alive bool) {
	file, err := os.Open(filepath.Join(runDir, fileName))
	if err != nil {
		return Holder{}, false
	}
	defer file.Close()
	if json.NewDecoder(io.LimitReader(file, recordSize)).Decode(&holder) != nil {
		holder = Holder{}
	}
	return holder, errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)
}
