// Package sysctl turns on the kernel settings that a drain needs, and turns them off again in an uninstall.
package sysctl

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/host"
)

// accountingFile names the kernel settings that an agent turned on. Like them, it lasts one boot.
const accountingFile = "sysctls"

// KeepAccountingOn tries again, as a unit can start before kube-proxy has loaded the kernel's module.
func KeepAccountingOn(ctx context.Context, runDir string, log *slog.Logger) {
	for backoff := (step.Backoff{First: time.Second, Longest: time.Minute}); ; {
		if off := conntrack.AccountingOff(); len(off) > 0 {
			// Without the file they merely stay on after an uninstall, until the next boot.
			_ = host.WriteFile(filepath.Join(runDir, accountingFile), []byte(strings.Join(append(turnedOn(runDir), off...), "\n")), 0o600)
		}
		err := conntrack.EnableAccounting()
		if err != nil && !backoff.Retrying() {
			log.Warn("drains will be slower, as connections cannot be timed", "cause", err)
		}
		// Only a missing module mends itself.
		if !errors.Is(err, fs.ErrNotExist) || !backoff.Wait(ctx) {
			return
		}
	}
}

// Restore turns off what agents have turned on in this boot.
func Restore(runDir string) error { return conntrack.DisableAccounting(turnedOn(runDir)) }

func turnedOn(runDir string) []string {
	text, _ := os.ReadFile(filepath.Join(runDir, accountingFile))
	return slices.Compact(slices.Sorted(strings.FieldsSeq(string(text))))
}
