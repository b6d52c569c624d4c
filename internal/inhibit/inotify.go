package inhibit

import (
	"encoding/binary"
	"os"

	"golang.org/x/sys/unix"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// dirWatch wakes a loop when a file in a directory changes. It only saves time:
// if add fails, the caller has to poll.
type dirWatch struct {
	fd   int
	file *os.File // nil if the host is out of inotify instances
}

func newDirWatch(wake *step.Signal) dirWatch {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return dirWatch{}
	}
	file := os.NewFile(uintptr(fd), "inotify")
	go func() {
		events := make([]byte, 4096)
		for {
			n, err := file.Read(events)
			if err != nil {
				return
			}
			if anyVisible(events[:n]) {
				wake.Wake()
			}
		}
	}()
	return dirWatch{fd, file}
}

// anyVisible ignores temporary files. Otherwise a write that fails would wake the loop, which would retry at once.
func anyVisible(events []byte) bool {
	for len(events) >= unix.SizeofInotifyEvent {
		name := events[unix.SizeofInotifyEvent:]
		length := binary.NativeEndian.Uint32(events[unix.SizeofInotifyEvent-4:])
		if length == 0 || name[0] != '.' {
			return true
		}
		events = name[length:]
	}
	return false
}

// add is safe to repeat, which picks up a directory that was made anew.
func (w dirWatch) add(dir string) bool {
	if w.file == nil {
		return false
	}
	_, err := unix.InotifyAddWatch(w.fd, dir, unix.IN_CLOSE_WRITE|unix.IN_MOVED_TO|unix.IN_DELETE)
	return err == nil
}

func (w dirWatch) close() { _ = w.file.Close() } // a nil file only returns an error
