package journal

import (
	"bytes"
	_ "embed"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nodeagent/nodeagent/internal/api"
)

// format1 is on users' disks. Never change it: add another file for another format.
//
//go:embed testdata/format1.json
var format1 []byte

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func dirWith(t *testing.T, data []byte) string {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, fileName), data, 0o600))
	return dir
}

func open(dir string) (*Journal, *bytes.Buffer) {
	var log bytes.Buffer
	return Open(dir, slog.New(slog.NewTextHandler(&log, nil))), &log
}

func addRemoval(r *Record) { r.Removals = append(r.Removals, Removal{ID: "new"}) }

func wantOnDisk(t *testing.T, dir string, removals int) Record {
	t.Helper()
	record, err := Read(dir)
	if err != nil || len(record.Removals) != removals {
		t.Fatalf("the file has %d removals and the error %v, want %d", len(record.Removals), err, removals)
	}
	return record
}

func TestFirstStartIsSilentAndMakesAPrivateFile(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	j, log := open(dir)
	j.Update(addRemoval)
	j.Record().Removals[0].ID = "a caller's own copy"
	wantOnDisk(t, dir, 1)
	info, err := os.Stat(filepath.Join(dir, fileName))
	must(t, err)
	if info.Mode().Perm() != 0o600 || log.Len() > 0 || j.Record().Removals[0].ID != "new" {
		t.Errorf("mode %s, log %q, record %+v", info.Mode(), log, j.Record())
	}
}

func TestUnusableFileIsExplainedAndKept(t *testing.T) {
	for name, c := range map[string]struct{ data, want string }{
		"torn":                     {string(format1[:400]), "damaged"},
		"empty":                    {"", "damaged"},
		"zeroed":                   {strings.Repeat("\x00", 4096), "damaged"},
		"somebody else's":          {`{"kind":"Pod"}`, "names no format"},
		"oversized":                {string(format1) + strings.Repeat(" ", maxSize), "larger than 4 MiB"},
		"newer":                    {`{"version":2}`, "format 2, from a newer nodeagent"},
		"newer, with other shapes": {`{"version":2,"removals":{"a":1},"drain":{"started":7}}`, "format 2, from a newer nodeagent"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := dirWith(t, []byte(c.data))
			j, log := open(dir)
			j.Update(addRemoval)
			wantOnDisk(t, dir, 1)
			aside, _ := filepath.Glob(filepath.Join(dir, "*.unread-*"))
			if len(aside) != 1 || !strings.Contains(log.String(), c.want) || !strings.Contains(log.String(), aside[0]) {
				t.Fatalf("kept %q and logged %s", aside, log)
			}
			if kept, _ := os.ReadFile(aside[0]); string(kept) != c.data {
				t.Error("the file was changed")
			}
		})
	}
}

func TestUnwritableFileIsReportedOnceAndCaughtUp(t *testing.T) {
	dir := dirWith(t, format1)
	// Unlike a file mode, this stops root too.
	obstacle := filepath.Join(dir, "."+fileName+".next")
	must(t, os.Mkdir(obstacle, 0o700))
	j, log := open(dir)
	j.Update(addRemoval)
	j.Update(addRemoval)
	wantOnDisk(t, dir, 1)
	if j.Err() == nil || strings.Count(log.String(), "cannot be written") != 1 {
		t.Errorf("error %v, log %s", j.Err(), log)
	}
	must(t, os.Remove(obstacle))
	j.Update(addRemoval)
	wantOnDisk(t, dir, 4)
	must(t, j.Err())
}

func TestUnusableDirectoryLeavesTheJournalInMemory(t *testing.T) {
	j, log := open(filepath.Join(dirWith(t, format1), fileName))
	j.Update(addRemoval)
	if j.Err() == nil || len(j.Record().Removals) != 1 || !strings.Contains(log.String(), "not a directory") {
		t.Errorf("error %v, record %+v, log %s", j.Err(), j.Record(), log)
	}
}

func TestNoFileIsWrittenThatCannotBeReadBack(t *testing.T) {
	dir, huge := dirWith(t, format1), strings.Repeat("x", maxSize)
	j, _ := open(dir)
	j.Update(func(r *Record) { addRemoval(r); r.Last = &api.Drain{Notes: []string{huge}} })
	if wantOnDisk(t, dir, 2).Drain == nil || j.Err() != nil {
		t.Errorf("a large report cost the rest: %v", j.Err())
	}
	j.Update(func(r *Record) { r.Removals = append(r.Removals, Removal{Detail: huge}) })
	if wantOnDisk(t, dir, 2); j.Err() == nil {
		t.Error("no error for a record that does not fit")
	}
}

func TestBootIDLastsAsLongAsTheRunDirectory(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "run")
	first, again := BootID(dir), BootID(dir)
	must(t, os.RemoveAll(dir))
	if next := BootID(dir); first == "" || again != first || next == first {
		t.Errorf("%q, %q and after a reboot %q", first, again, next)
	}
}
