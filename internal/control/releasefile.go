package control

import (
	"os"
	"path/filepath"
	"time"
)

// ReleaseFile is the way to cut a drain short on a node that has no nodeagent binary: touch it.
type ReleaseFile struct {
	RunDir string
	// judged is the time of the last file, which counts once even if it cannot be removed.
	judged time.Time
}

// Path is the file to touch.
func (f *ReleaseFile) Path() string { return filepath.Join(f.RunDir, "release") }

// Take removes the file, and reports whether it was touched during the drain that began at started.
func (f *ReleaseFile) Take(started time.Time) bool {
	info, err := os.Lstat(f.Path())
	if err != nil || info.ModTime().Equal(f.judged) {
		return false
	}
	f.judged = info.ModTime()
	_ = os.Remove(f.Path())
	// A time to come is from before the clock was set back.
	return f.judged.After(started) && !f.judged.After(time.Now())
}
