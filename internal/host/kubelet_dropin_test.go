package host

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// There is no bus here, so every restart fails. The lab has the ones that work.
func TestAChangeStandsOnlyWithItsRestart(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("DBUS_SYSTEM_BUS_ADDRESS", "unix:path="+filepath.Join(dir, "none"))
	want := func(err error, text string, files int) {
		t.Helper()
		if entries, _ := os.ReadDir(dir); !strings.Contains(fmt.Sprint(err), text) || len(entries) != files {
			t.Errorf("got %v and %v, want %q and %d files", err, entries, text, files)
		}
	}
	want(Restore(t.Context(), dir), "<nil>", 0)
	want(TurnOff(t.Context(), filepath.Join(dir, "missing")), "no such file", 0)
	want(TurnOff(t.Context(), dir), "cannot restart", 0)
	want(WriteFile(filepath.Join(dir, DropInName), []byte(dropInText), 0o644), "<nil>", 1)
	want(TurnOff(t.Context(), dir), "has had no effect", 1)
	want(Restore(t.Context(), dir), "cannot restart", 1)
}
