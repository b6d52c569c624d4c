package inhibit

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nodeagent/nodeagent/internal/host"
	"github.com/nodeagent/nodeagent/systemd"
)

const (
	dropInName = "zz-nodeagent.conf"
	// lastDropInName is a second copy, for when another file sorts after dropInName: "~" follows every letter.
	lastDropInName = "zz~nodeagent.conf"

	capKey    = "InhibitDelayMaxSec"
	beforeKey = "#Before"
)

// dropIns are logind's settings files: ours, and those of others that can be seen.
type dropIns struct {
	dir    string
	others []string
}

func (d dropIns) path(name string) string { return filepath.Join(d.dir, name) }

func (d dropIns) dirs() []string { return append([]string{d.dir}, d.others...) }

// before returns the cap that was in force before ours, if ours is there.
func (d dropIns) before() (before time.Duration, installed bool) {
	text, err := os.ReadFile(d.path(dropInName))
	if err != nil {
		text, err = os.ReadFile(d.path(lastDropInName))
	}
	return lastSetting(string(text), "", beforeKey), err == nil
}

// highestOfOthers returns the highest cap in any file but ours.
func (d dropIns) highestOfOthers() (highest time.Duration) {
	var ours []fs.FileInfo // By identity, as one directory may be mounted twice.
	for _, name := range []string{dropInName, lastDropInName} {
		if info, err := os.Stat(d.path(name)); err == nil {
			ours = append(ours, info)
		}
	}
	for _, dir := range d.dirs() {
		entries, _ := os.ReadDir(dir) // The directory need not exist.
		for _, entry := range entries {
			if !strings.HasSuffix(entry.Name(), ".conf") || strings.HasPrefix(entry.Name(), ".") {
				continue
			}
			path := filepath.Join(dir, entry.Name())
			info, err := os.Stat(path)
			if err != nil || !info.Mode().IsRegular() ||
				slices.ContainsFunc(ours, func(our fs.FileInfo) bool { return os.SameFile(our, info) }) {
				continue
			}
			text, _ := os.ReadFile(path)
			highest = max(highest, lastSetting(string(text), "[Login]", capKey))
		}
	}
	return highest
}

// write reports whether a file changed. It creates lastDropInName only if sortLast is set,
// and from then on keeps it up to date.
func (d dropIns) write(delayCap, before time.Duration, sortLast bool) (changed bool, err error) {
	text := renderDropIn(delayCap, before)
	for _, name := range []string{dropInName, lastDropInName} {
		old, err := os.ReadFile(d.path(name))
		if string(old) == text || (name == lastDropInName && err != nil && !sortLast) {
			continue
		}
		if err := os.MkdirAll(d.dir, 0o755); err != nil {
			return changed, err
		}
		if err := host.WriteFile(d.path(name), []byte(text), 0o644); err != nil {
			return changed, err
		}
		changed = true
	}
	return changed, nil
}

func (d dropIns) remove() (removed bool, err error) {
	for _, name := range []string{dropInName, lastDropInName} {
		if e := os.Remove(d.path(name)); e == nil {
			removed = true
		} else if !errors.Is(e, fs.ErrNotExist) {
			err = errors.Join(err, e)
		}
	}
	return removed, err
}

func renderDropIn(delayCap, before time.Duration) string {
	var text strings.Builder
	for line := range strings.Lines(systemd.LogindDropIn) {
		switch key, _, _ := strings.Cut(line, "="); key {
		case capKey:
			line = key + "=" + formatSpan(delayCap) + "\n"
		case beforeKey:
			line = key + "=" + formatSpan(before) + "\n"
		}
		text.WriteString(line)
	}
	return text.String()
}

// lastSetting returns the last valid time span that a section gives a key, or zero.
func lastSetting(text, section, key string) (value time.Duration) {
	current := ""
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "[") {
			current = line
		}
		name, span, _ := strings.Cut(line, "=")
		if current != section || strings.TrimSpace(name) != key {
			continue
		}
		if d, ok := parseSpan(strings.TrimSpace(span)); ok {
			value = d
		}
	}
	return value
}
