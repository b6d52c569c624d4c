package control

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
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

// watchReleaseFile looks for the file only while a drain runs.
func (s *Server) watchReleaseFile(ctx context.Context) {
	file := ReleaseFile{RunDir: s.RunDir}
	s.Drains.Changed().Follow(ctx, func() bool {
		for now := s.Drains.Snapshot(); now.Active() && ctx.Err() == nil; now = s.Drains.Snapshot() {
			if file.Take(now.Drain.Started) {
				s.Drains.Release("somebody touched " + file.Path())
			}
			step.Pause(ctx, nil, 100*time.Millisecond)
		}
		return ctx.Err() == nil
	})
}
